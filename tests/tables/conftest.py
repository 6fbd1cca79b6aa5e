import pytest

from tests.tables.planted import planted, write
from thingwatch.learning import verbs


@pytest.fixture(scope="session", autouse=True)
def _one_thread():
    """Tiny networks gain nothing from threads, and lose much on a busy machine."""
    import torch
    from threadpoolctl import threadpool_limits

    torch.set_num_threads(1)
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    return write(planted(), tmp_path_factory.mktemp("planted") / "rows.csv")


@pytest.fixture(scope="session")
def tree_model(table):
    verbs.train(table, table.with_name("model"), recipe="boosted-trees", settings={"trees": 40})
    return table.with_name("model")
