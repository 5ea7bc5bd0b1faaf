import pytest


@pytest.fixture(autouse=True)
def isolate_each_test(isolated_directory):
    """Give every test here its own working directory and cache."""
