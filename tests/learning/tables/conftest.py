from tests.tables.conftest import _one_thread, table, tree_model  # noqa: F401
