"""test_cap_a_model.py follows cap-a-model.md, and fails if it leaves any of that page's commands out."""

import pytest

from tests.support.pages import page, page_tested_by
from tests.support.reader import Reader


@pytest.fixture
def reader(request, tmp_path):
    """In the test's `empty` cluster if it has one, and otherwise in its `world`."""
    world = request.getfixturevalue("empty" if "empty" in request.fixturenames else "world")
    reader = Reader(page(page_tested_by(request.path)), world, tmp_path)
    yield reader
    reader.leave()


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    result = yield
    if reader := pyfuncitem.funcargs.get("reader"):
        reader.check_finished()
    return result
