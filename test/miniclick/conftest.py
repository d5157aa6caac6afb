"""A test that takes `soft_click` or `driver` holds both drivers to one expectation; `mini` is miniclick alone."""

import pytest

from harness.graphs import Click


@pytest.fixture
def mini(miniclick, tmp_path):
    return Click(miniclick, "soft", tmp_path)


@pytest.fixture
def reference(fastclick, tmp_path):
    """FastClick in the same folder as `mini`, for comparing what is too long to spell out."""
    return Click(fastclick, "soft", tmp_path)
