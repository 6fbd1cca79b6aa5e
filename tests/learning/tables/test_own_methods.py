import json
import shutil
from pathlib import Path

import numpy as np
import pandas
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import thingwatch
from tests.learning import methods
from tests.tables.planted import planted
from thingwatch.core.errors import UsageError
from thingwatch.learning.recipes import recipes_for
from thingwatch.learning.tables import train
from thingwatch.learning.tables.estimator import TableClassifier

FAST = {"epochs": 6, "settings": {"learning_rate": 0.02}}


def test_an_outside_estimator_and_network_enter_compare_from_the_working_folder(
    run, table, tmp_path
):
    shutil.copy(methods.__file__, tmp_path / "mine.py")
    recipes = ["mine:neighbours", "mine.py:perceptron,hidden=8,learning_rate=0.02", "logistic"]
    options = [word for recipe in recipes for word in ("--recipe", recipe)]
    done = run(
        "compare", table, *options, "--folds", 2, "--epochs", 6, "--format", "json", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert list(found["recipes"]) == recipes
    assert all(each["accuracy"]["mean"] > 0.8 for each in found["recipes"].values())
    assert found["runs"][2]["parameters"] == (4 + 6 + 1) * 8 + (8 + 1) * 3


def test_objects_enter_compare_in_python(table):
    recipes = [LinearSVC, methods.by_name, methods.perceptron, DummyClassifier(), DummyClassifier()]
    found = thingwatch.compare(table, recipes, folds=2, **FAST)
    accuracies = {name: found.estimate(name, "accuracy").mean for name in found.scores}
    assert min(accuracies[name] for name in ("LinearSVC", "Pipeline", "perceptron")) > 0.9
    assert accuracies["DummyClassifier"] == accuracies["DummyClassifier (2)"] < 0.4
    assert found.estimate("LinearSVC", "roc_auc").mean > 0.95


def test_an_estimator_is_scored_by_its_own_answers():
    never = FixedThresholdClassifier(LogisticRegression(), threshold=2)
    found = thingwatch.compare(planted(classes=2), {"never": never}, folds=2)
    assert found.scores["never"]["macro_recall"] == [0.5, 0.5]
    assert found.estimate("never", "roc_auc").mean > 0.99


def test_two_settings_of_one_recipe_are_both_run(table):
    stump = "boosted-trees,trees=1,leaves=2"
    recipes = [
        "boosted-trees",
        stump,
        ("boosted-trees", {"trees": 2}),
        TableClassifier("logistic", l2=9),
    ]
    found = thingwatch.compare(table, recipes, folds=2, settings={"trees": 20})
    assert list(found.scores) == ["boosted-trees", stump, "boosted-trees,trees=2", "logistic,l2=9"]
    assert found.estimate(stump, "parameters").mean == 3 * 3
    assert found.estimate("boosted-trees", "parameters").mean > 20 * 3 * 3


@pytest.mark.parametrize(
    ("recipes", "message"),
    [
        (["dnn", "dnn"], "named twice.*dnn,KEY=VALUE"),
        (["dnn:epochs=3"], "NAME,KEY=VALUE"),
        (["dnn,drop=size,rate"], "drop changes the folds"),
        (["no_such_module:model"], "cannot be imported"),
        (["tests.learning.methods:absent"], "has no 'absent'"),
        (["tests.learning.methods:neighbours,leaves=3"], "no setting 'leaves'"),
        (["sklearn.svm:SVC,C=-1"], "the recipe SVC failed"),
        ([LinearRegression()], "a regressor"),
        ([methods.perceptron(3, 3)], "each fold needs a new"),
        ([methods.one_class_short], r"of shape \(batch, 3\)"),
        ([42], "not a recipe"),
    ],
)
def test_a_faulty_recipe_is_named(table, recipes, message):
    with pytest.raises(UsageError, match=message):
        thingwatch.compare(table, recipes, folds=2)


@pytest.mark.parametrize(
    ("recipe", "options"),
    [(DecisionTreeClassifier(), {}), (f"{Path(methods.__file__)}:perceptron", FAST)],
    ids=["estimator", "network"],
)
def test_an_own_method_becomes_a_model_that_runs_none_of_its_code(
    table, tmp_path, monkeypatch, recipe, options
):
    monkeypatch.setattr(train, "report_of", lambda *_: "")
    thingwatch.train(table, tmp_path, recipe=recipe, **options)
    assert thingwatch.evaluate(tmp_path, planted(seed=4)).metrics()["accuracy"] > 0.9
    assert {path.suffix for path in tmp_path.iterdir()} <= {
        ".json",
        ".onnx",
        ".safetensors",
        ".html",
        ".csv",
    }
    assert str(Path(methods.__file__).parent) not in (tmp_path / "model.json").read_text()


def test_an_estimator_that_cannot_be_saved_is_refused_before_training(table, tmp_path, monkeypatch):
    monkeypatch.setattr(train, "fit_model", None)
    with pytest.raises(UsageError, match="though compare takes it"):
        thingwatch.train(table, tmp_path / "model", recipe=LinearSVC())


def test_each_setting_of_training_is_a_parameter_of_the_classifier():
    settings = {name for recipe in recipes_for("tables").values() for name, _ in recipe.settings}
    without_effect = {"max_rows", "test_share", "attack", "tensorboard"}
    assert settings - without_effect <= set(TableClassifier().get_params())


def test_grid_search_finds_the_better_setting():
    rows = pandas.DataFrame(planted().to_dict(as_series=False))
    labels, stumps = rows.pop("label"), TableClassifier("boosted-trees", leaves=2, tree_rate=0.02)
    search = GridSearchCV(stumps, {"trees": np.array([1, 60])}, cv=2, scoring="neg_log_loss")
    assert search.fit(rows, labels).best_params_ == {"trees": 60}
    assert search.best_estimator_.model_.scorers[0].rounds == 60


@pytest.mark.parametrize(
    "estimator",
    [
        TableClassifier("boosted-trees", trees=30, leaves=2, tree_rate=0.3),
        TableClassifier("logistic"),
        TableClassifier(methods.perceptron, epochs=6, learning_rate=0.02),
    ],
    ids=["trees", "estimator", "network"],
)
def test_sample_weights_decide_where_the_columns_say_nothing(estimator):
    rows = planted(classes=2)
    noise, labels = rows.select("noise", "count"), rows["label"].to_numpy()
    for heavy in ("benign", "scan"):
        fitted = clone(estimator).fit(noise, labels, sample_weight=np.where(labels == heavy, 20, 1))
        assert (fitted.predict(noise) == heavy).mean() > 0.9
    with pytest.raises(ValueError, match="sample_weight"):
        clone(estimator).fit(noise, labels, sample_weight=-np.ones(len(labels)))


def test_the_classifier_keeps_a_column_for_a_class_that_it_left_out():
    rows = planted().vstack(planted(2, seed=9).with_columns(label=pl.lit("c2")))
    fitted = TableClassifier("logistic").fit(rows.drop("label"), rows["label"])
    probabilities = fitted.predict_proba(rows.drop("label"))
    assert (list(fitted.classes_), probabilities[:, 1].max()) == (
        ["benign", "c2", "flood", "scan"],
        0,
    )
    assert fitted.score(rows.drop("label"), rows["label"]) > 0.95
