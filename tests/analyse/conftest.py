import pytest

from tests.support.study import study_site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return study_site(tmp_path_factory.mktemp("study"))
