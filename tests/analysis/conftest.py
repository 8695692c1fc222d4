import pytest
from support.evaluations import build_run


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    return build_run(tmp_path_factory.mktemp("run"))
