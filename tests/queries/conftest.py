import pytest

from helpers.oracle import Fixture


@pytest.fixture(scope="session")
def data(tmp_path_factory, tiny_tiles):
    return Fixture(tmp_path_factory.mktemp("single") / "s.acts")


@pytest.fixture(scope="session")
def half_data(tmp_path_factory, tiny_tiles):
    return Fixture(tmp_path_factory.mktemp("half") / "s.acts", "float16", seed=1)


@pytest.fixture(scope="session")
def sparse_data(tmp_path_factory, tiny_tiles):
    """c and u are sparse, and h is dense."""
    return Fixture(tmp_path_factory.mktemp("sparse") / "s.acts", zeros=0.6, sparse="cu")
