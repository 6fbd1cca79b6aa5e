import polars as pl
import pytest

import thingwatch
from tests.learning.tables.test_flows import folders
from tests.learning.traffic.test_training import corpus  # noqa: F401
from tests.tables.planted import planted, write
from thingwatch.core.errors import UsageError
from thingwatch.learning.levels import family_of
from thingwatch.learning.recipes.choice import choices_of
from thingwatch.learning.request import TrainRequest
from thingwatch.models.folder import SHIPPED


def test_compare_scores_the_device_detector_that_train_makes(corpus, tmp_path):  # noqa: F811
    settings, export = {"synthetic_draws": 10}, tmp_path / "folds.csv"
    recipes = ["auto,trees=30", "auto,trees=1"]
    found = thingwatch.compare(corpus, recipes, folds=2, settings=settings, export=export)
    assert found.pooled[recipes[0]].classes == ["benign", "c2", "flood"]
    assert (
        found.estimate(recipes[0], "parameters").mean
        > found.estimate(recipes[1], "parameters").mean
    )
    assert pl.read_csv(export)["fold"].value_counts()["count"].to_list() == [3, 3]
    shipped = thingwatch.evaluate(SHIPPED, corpus)
    assert (found.pooled[recipes[0]].confusion.sum(1) == shipped.confusion.sum(1)).all()


@pytest.mark.parametrize("files", [1, 4])
@pytest.mark.parametrize(
    ("recipes", "options", "family"),
    [
        (["auto"], {}, "traffic"),
        (["auto", "boosted-trees,trees=9"], {}, "traffic"),
        (["auto", "dnn"], {"level": "flow"}, "tables"),
        (["auto"], {"level": "file"}, "files"),
        (["auto"], {"target": "binary"}, "tables"),
        (["dnn"], {}, "tables"),
    ],
)
def test_the_level_does_not_depend_on_the_number_of_files(
    tmp_path, files, recipes, options, family
):
    request = TrainRequest(data=(folders(tmp_path, files),), **options)
    assert family_of(request, choices_of(recipes)) == family


def test_what_could_mean_either_level_asks_for_the_option(tmp_path):
    logs = folders(tmp_path, 3)
    with pytest.raises(UsageError, match="add --level flow"):
        thingwatch.compare(logs, ["auto", "dnn"])
    with pytest.raises(UsageError, match="dnn is a recipe for tables"):
        thingwatch.train(logs, tmp_path / "model", recipe="dnn", level="device")
    found = thingwatch.compare(logs, ["boosted-trees,trees=9", "logistic"], level="flow", folds=3)
    assert found.pooled["logistic"].confusion.sum() == 6 * 120
    write(planted(), logs / "rows.csv")
    with pytest.raises(UsageError, match=r"rows\.csv is a table among traffic"):
        thingwatch.train(logs, tmp_path / "model")
