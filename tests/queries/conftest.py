import pytest

from helpers.oracle import Fixture


@pytest.fixture(scope="session")
def data(tmp_path_factory, tiny_tiles):
    return Fixture(tmp_path_factory.mktemp("single") / "s.acts")


@pytest.fixture(scope="session")
def half_data(tmp_path_factory, tiny_tiles):
    return Fixture(tmp_path_factory.mktemp("half") / "s.acts", "float16", seed=1)
