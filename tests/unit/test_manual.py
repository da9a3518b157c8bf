"""The manual as a whole. tests/e2e/manual runs its commands."""

import re
import statistics

import pytest

from tests.support.installers import ROOT
from tests.support.pages import DOCS, page, page_tested_by, pages_to_follow

PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])


def name_of(path):
    return str(path.relative_to(ROOT))


def leads_somewhere(folder, link, here=None):
    name, _, anchor = link.partition("#")
    target = folder / name if name else here
    return target.exists() and (not anchor or anchor in page(target).anchors)


@pytest.mark.parametrize("path", PAGES, ids=name_of)
def test_every_link_leads_to_a_file_and_a_heading(path):
    links = [each for each in page(path).links if not each.startswith("https://")]
    assert [each for each in links if not leads_somewhere(path.parent, each, path)] == []


def test_every_alerts_runbook_is_a_heading():
    links = re.findall(r"runbook: (\S+)", (ROOT / "config" / "monitoring" / "rules.yaml").read_text())
    assert links and [each for each in links if not leads_somewhere(ROOT, each)] == []


def test_every_task_has_a_test_that_follows_it():
    tests = (ROOT / "tests" / "e2e" / "manual").glob("test_*.py")
    assert sorted(map(page_tested_by, tests)) == pages_to_follow()


@pytest.mark.parametrize("path", pages_to_follow(), ids=name_of)
def test_a_task_is_short(path):
    assert page(path).words <= 800


def test_the_median_page_outside_the_reference_is_short():
    outside = [each for each in DOCS.rglob("*.md") if each.parent.name != "reference"]
    assert statistics.median(page(each).words for each in outside) <= 800


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    listed = {(DOCS / each).resolve() for each in page(index).links}
    assert {*DOCS.rglob("*.md")} - listed == {index}
