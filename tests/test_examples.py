"""`make test-hosts` is slow, so learn here that the docs have lost something that it follows."""

import pytest

from tests.support.examples import MARKS, examples


@pytest.mark.parametrize("name", MARKS)
def test_the_docs_have_one_example_for_each_step_on_a_host(name):
    assert len(examples(name)) == 1
