"""The manual's commands for removing gpuquota, for tests that do more around them than the page does."""

import shlex

from tests.support.installers import ROOT
from tests.support.pages import page


def commands_under(heading, name="tasks/remove.md"):
    """The lines of the first shell block below a heading, as lists of words."""
    text = page(name).under(heading, "sh")[0].text
    return [shlex.split(line) for line in text.replace("\\\n", " ").splitlines()]


def follow(heading, cluster):
    for program, *args in commands_under(heading):
        assert program == "kubectl"
        cluster.kubectl(*(ROOT / each if each.startswith("config/") else each for each in args))
