import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as reference

from thingwatch.learning import plots
from thingwatch.learning.comparison import Estimate, PairedTest
from thingwatch.learning.metrics import Scores, macro_f1, score
from thingwatch.learning.report import ReportSection, ReportTable, render, score_sections

RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.choice(3, 3000, p=[0.6, 0.3, 0.1])
ODDS = np.exp(RANDOM.normal(size=(3000, 3)) * 2 + 3 * np.eye(3)[TRUTH])
PROBABILITIES = ODDS / ODDS.sum(1, keepdims=True)
PREDICTED = PROBABILITIES.argmax(1)


def test_streamed_metrics_match_scikit_learn():
    scores = Scores("abc", benign="a")
    for part in np.array_split(np.arange(3000), 7):
        scores.add(TRUTH[part], PROBABILITIES[part])
    expected = {
        "accuracy": reference.accuracy_score(TRUTH, PREDICTED),
        "mcc": reference.matthews_corrcoef(TRUTH, PREDICTED),
        "kappa": reference.cohen_kappa_score(TRUTH, PREDICTED),
        "roc_auc": reference.roc_auc_score(TRUTH, PROBABILITIES, multi_class="ovr"),
        "pr_auc": reference.average_precision_score(np.eye(3)[TRUTH], PROBABILITIES),
        "log_loss": reference.log_loss(TRUTH, PROBABILITIES),
        "brier": reference.brier_score_loss(TRUTH, PROBABILITIES),
    }
    for mean in ("macro", "weighted"):
        values = reference.precision_recall_fscore_support(TRUTH, PREDICTED, average=mean)
        expected |= {
            f"{mean}_{name}": values[at] for at, name in enumerate(("precision", "recall", "f1"))
        }
    found = scores.metrics()
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=2e-4)
    assert macro_f1(TRUTH, PREDICTED) == pytest.approx(expected["macro_f1"])
    false, true, _ = reference.roc_curve(TRUTH > 0, 1 - PROBABILITIES[:, 0])
    recall = found["detection"]["recall_at_false_positive_rate"]["1%"]
    assert recall == pytest.approx(true[false <= 0.01].max(), abs=2e-3)


def test_specificity_npv_and_calibration_by_hand():
    found = score([0, 0, 0, 1, 1], np.eye(2)[[0, 0, 1, 1, 1]] * 0.9 + 0.05, "ab").metrics()
    assert found["per_class"]["b"]["specificity"] == pytest.approx(2 / 3)
    assert found["per_class"]["a"]["npv"] == pytest.approx(2 / 3)
    assert found["calibration_error"] == pytest.approx(0.95 - 0.8)


def test_what_is_undefined_is_none_not_nan():
    found = score([1, 1], [[0, 1], [0, 1]], "ab", "a").metrics()
    assert (found["roc_auc"], found["detection"], found["macro_f1"]) == (None, None, 1)


def test_intervals_and_the_paired_test_match_scipy():
    first, other = [0.8, 0.82, 0.79, 0.85, 0.81], [0.78, 0.81, 0.79, 0.8, 0.8]
    test, expected = PairedTest.of(first, other), stats.ttest_rel(first, other)
    assert test.p_value == pytest.approx(expected.pvalue)
    assert test.corrected_p_value == pytest.approx(test.p_value)
    assert (test.difference.low, test.difference.high) == pytest.approx(
        expected.confidence_interval()
    )
    assert (Estimate.of([1, 1]).sd, PairedTest.of(first, first).p_value) == (0, 1)


@given(st.lists(st.floats(0, 1), min_size=2, max_size=6))
def test_an_interval_stays_within_what_a_score_can_be(values):
    found, lead = Estimate.of(values), PairedTest.of(values, values[::-1]).difference
    assert 0 <= found.low <= found.mean <= found.high <= 1
    assert -1 <= lead.low <= lead.high <= 1


def test_more_seeds_on_the_same_rows_do_not_make_a_lead_sure():
    first, other = [0.8, 0.82, 0.79, 0.85, 0.81], [0.78, 0.83, 0.79, 0.8, 0.8]
    once, often = (PairedTest.of(first * n, other * n, folds=5) for n in (1, 20))
    assert often.p_value > 0.15
    t = stats.ttest_rel(first, other).statistic * np.sqrt((1 / 5) / (1 / 5 + 1 / 4))
    assert once.corrected_p_value == pytest.approx(2 * stats.t.sf(t, 4))


def test_merged_scores_are_those_of_all_their_rows():
    merged = score(TRUTH[:999], PROBABILITIES[:999], "abc", "a")
    merged.merge(score(TRUTH[999:], PROBABILITIES[999:], "abc", "a"))
    whole = score(TRUTH, PROBABILITIES, "abc", "a").metrics()
    for name, value in merged.metrics().items():
        assert value == (pytest.approx(whole[name]) if isinstance(value, float) else whole[name])


def test_a_long_name_is_drawn_whole():
    name = "Spyware-Transponder, as the second laboratory's list of families spells it"
    figure = plots.confusion_figures(score(TRUTH, PROBABILITIES, [name, "b", "c"]))["confusion"]
    assert figure.axes[0].get_yticklabels()[0].get_text().replace("\n", " ") == name


def test_names_stay_text_in_the_report():
    names = ["<script>x</script>", "$\\frac{$", "_\x1b[2J"]
    own = ReportSection(
        names[0], [names[0], ReportTable.of({names[0]: 1}), plots.bars(names[0], {names[1]: 1}, "")]
    )
    page = render(names[0], [own, *score_sections(score(TRUTH, PROBABILITIES, names))], [names[0]])
    assert "<script>" not in page
    assert "\x1b" not in page
    assert page.count("<figure>") == 4
