import pytest

from tests.operations.secured import secured_kafka


@pytest.fixture(scope="session")
def secured(tmp_path_factory):
    with secured_kafka(tmp_path_factory.mktemp("secured")) as kafka:
        yield kafka
