"""A reader who follows one page of the manual at a terminal, and types what it prints."""

import os
import re

from gpuquota.sandbox.processes import wait_for
from tests.support.installers import ROOT
from tests.support.people import shell

NAMESPACES = "/api/v1/namespaces"
_FILE_NAME = re.compile(r"# ([\w.-]+\.\w+)\n")
_TABLE_HEAD = re.compile(r"^[A-Z][A-Z0-9/%()-]+(?: +[A-Z][A-Z0-9/%()-]+){2,} *$", re.MULTILINE)


def _table_heads(text):
    return {tuple(each.split()) for each in _TABLE_HEAD.findall(text)}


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

    def follow(self, heading, only=None, *, user=None, fails=False, until=None):
        """Runs the shell blocks under a heading, or only the one of that index. Returns all that they print.

        `user` is a kubeconfig. With `fails`, a block must stop at a command that fails. With `until`, the blocks are
        run again until they print that text, so give it only to commands that can be repeated.
        """
        blocks = self.page.under(heading, "sh")
        blocks = blocks if only is None else [blocks[only]]
        assert blocks, f"there are no commands under {heading!r}"
        self._left -= set(blocks)
        printed = ""

        def attempt():
            nonlocal printed
            runs = [shell(self.world, each.text, self.folder, user=user, check=False) for each in blocks]
            printed = "".join(each.stdout + each.stderr for each in runs)
            return all(bool(each.returncode) == fails for each in runs) and (until or "") in printed

        try:
            assert wait_for(repr(until), attempt, every=0.3) if until else attempt()
        except Exception as error:
            error.add_note(f"{self.page.path.name}, {heading!r}, printed:\n{printed}")
            raise
        assert "Traceback" not in printed, printed
        self._printed += printed
        return printed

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
