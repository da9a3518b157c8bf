"""Running the commands of docs/reference/install.md as they are written."""

import re
import shlex

from tests.support.installers import ROOT


def commands_under(heading):
    """The lines of the first shell block below a heading, as lists of words."""
    page = (ROOT / "docs" / "reference" / "install.md").read_text()
    block = re.search(rf"^#+ {re.escape(heading)}\n.*?^```sh\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    lines = [shlex.split(line, comments=True) for line in block[1].replace("\\\n", " ").splitlines()]
    return [
        [str(ROOT / word) if word.startswith(("config/", "charts/")) else word for word in line]
        for line in lines
        if line
    ]


def follow(heading, cluster):
    for program, *args in commands_under(heading):
        assert program == "kubectl"
        cluster.kubectl(*args)
