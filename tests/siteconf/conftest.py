import pytest

from tests.support.small_site import small_site


@pytest.fixture
def site():
    with small_site() as made:
        yield made
