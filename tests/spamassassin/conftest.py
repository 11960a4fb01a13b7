import pytest

from tests.support.scanning import ScanSite


@pytest.fixture
def site(tmp_path):
    return ScanSite(tmp_path / "here")
