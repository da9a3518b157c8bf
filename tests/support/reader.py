"""A reader who follows one page of the manual at a terminal, and types what it prints."""

import os
import re

from gpuquota.sandbox.processes import Process, wait_for
from tests.support.installers import ROOT
from tests.support.people import environment, shell

NAMESPACES = "/api/v1/namespaces"
_FILE_NAME = re.compile(r"# ([\w.-]+\.\w+)\n")
_TABLE_HEAD = re.compile(r"^[A-Z][A-Z0-9/%()-]+(?: +[A-Z][A-Z0-9/%()-]+){2,} *$", re.MULTILINE)


def _table_heads(text):
    return {tuple(each.split()) for each in _TABLE_HEAD.findall(text)}


def _pattern(shown):
    """Lines may break anywhere, and … stands for any text."""
    return ".*".join(re.escape(" ".join(part.split())) for part in shown.split("…"))


class Reader:
    """Works in a folder that has the clone's config/ and charts/, and each block that begins `# NAME.yaml`."""

    def __init__(self, page, world, folder):
        self.page, self.world, self.folder = page, world, folder
        self._left = {each for each in page.blocks if each.language == "sh"}
        self._printed = ""
        for name in ("config", "charts", "crds"):
            (folder / name).symlink_to(ROOT / name)
        for block in page.blocks:
            if block.language != "sh" and (named := _FILE_NAME.match(block.text)):
                assert not (folder / named[1]).exists(), f"two blocks are named {named[1]}"
                (folder / named[1]).write_text(block.text)
        # An earlier test may have had a namespace of the same name.
        words = set(re.findall(r"[a-z0-9-]+", page.text))
        wait_for("old namespaces to go", lambda: not words & self._namespaces("Terminating"), timeout=180)
        self._there_before = self._namespaces("Active")

    def namespace(self, name, labels=None):
        """One that the page takes for granted."""
        return self.world.cluster.add_namespace(name, labels)

    def follow(self, heading, only=None, *, user=None, fails=False, until=None, as_shown=False):
        """Runs the shell blocks under a heading, or only the one of that index. Returns all that they print.

        `user` is a kubeconfig. With `fails`, a block must stop at a command that fails. With `until`, the blocks are
        run again until they print that text, and with `as_shown`, what the page shows right after them. So give these
        only to commands that can be repeated.
        """
        blocks = self.page.under(heading, "sh")
        blocks = blocks if only is None else [blocks[only]]
        assert blocks, f"there are no commands under {heading!r}"
        self._left -= set(blocks)
        wanted = [_pattern(until)] if until else []
        if as_shown:
            after = self.page.blocks[self.page.blocks.index(blocks[-1]) + 1]
            assert (after.heading, after.language) == (heading, "text")
            wanted.append(_pattern(after.text))
        printed = ""

        def attempt():
            nonlocal printed
            runs = [shell(self.world, each.text, self.folder, user=user, check=False) for each in blocks]
            printed = "".join(each.stdout + each.stderr for each in runs)
            ended_right = all(bool(each.returncode) == fails for each in runs)
            return ended_right and all(re.search(each, " ".join(printed.split())) for each in wanted)

        try:
            assert wait_for("the expected output", attempt, every=0.3) if wanted else attempt()
        except Exception as error:
            error.add_note(f"{self.page.path.name}, {heading!r}, printed:\n{printed}")
            raise
        assert "Traceback" not in printed, printed
        print(printed)  # pytest shows it if the test fails
        self._printed += printed
        return printed

    def start_operator(self, heading, only):
        """With the page's own command, which runs until the test ends."""
        block = self.page.under(heading, "sh")[only]
        self._left.remove(block)
        log, env = self.folder / "operator.log", environment(self.world, self.folder)
        self.world.operators.append(Process(["bash", "-c", f"exec {block.text}"], log, env))
        self.world.operators[-1].start()

    def cannot_follow(self, heading, only=None, *, because):
        """For commands that need what a test lacks. `because` is the words in which the page admits it."""
        assert because in " ".join(self.page.text.split())
        blocks = self.page.under(heading, "sh")
        self._left -= set(blocks if only is None else [blocks[only]])

    def check_finished(self):
        name = os.path.relpath(self.page.path, ROOT)
        assert not self._left, (
            f"{name}: not run: the commands at lines {sorted(each.line for each in self._left)}"
        )
        shown = _table_heads("".join(each.text for each in self.page.blocks if each.language == "text"))
        unseen = shown - _table_heads(self._printed)
        assert not unseen, f"{name} shows tables that no command printed: {unseen}\n{self._printed}"

    def leave(self):
        """The world clears away the namespaces that the reader or the page made."""
        self.world.namespaces += self._namespaces("Active") - self._there_before - set(self.world.namespaces)

    def _namespaces(self, phase):
        found = self.world.api.items(NAMESPACES)
        return {each["metadata"]["name"] for each in found if each["status"]["phase"] == phase}
