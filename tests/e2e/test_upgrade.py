"""What an earlier release stored is served by this one, with no moment unlimited.

Each folder of tests/released holds a release's install, and objects as its operator left them. Where the
release had a ledger, report.json is what its own `gpuquota report` made of that.
"""

import json
import re
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import pytest
import yaml

from gpuquota.guards.policies import guards
from gpuquota.install.bundle import foundation, removable
from gpuquota.install.crds import crds, ledger_crd
from gpuquota.model.names import BUDGETS_ANNOTATION, ENFORCEMENT_LABEL, LIFTED_ANNOTATION
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import A100, GPU, mig, pod
from gpuquota.sandbox.operator import install
from gpuquota.sandbox.processes import wait_for
from tests.support.history import History, loosened
from tests.support.installers import ROOT
from tests.support.models import on
from tests.support.people import data
from tests.support.world import LEDGER

RELEASES = sorted(path.parent for path in Path(__file__).parent.parent.glob("released/*/stored.yaml"))
SERVERS_OWN = ("uid", "resourceVersion", "creationTimestamp", "generation")
DATE = re.compile(r"\b20\d\d-\d\d-\d\d(?=T)|\b20\d{6}(?=-\d{6}\b)")  # in a time, and in a page's name


class Release:
    """Its files, moved to the test's own namespaces and to yesterday, so that its grants never run out."""

    def __init__(self, world, folder):
        self.folder, text = folder, (folder / "stored.yaml").read_text()
        self._namespaces = {name: world.namespace() for name in sorted(set(re.findall(r"stored-\w+", text)))}
        written = date.fromisoformat(max(re.findall(r"lastTransitionTime: '(.{10})", text)))
        self._shift = datetime.now(UTC).date() - timedelta(days=1) - written
        self.stored = list(yaml.safe_load_all(self.read("stored.yaml")))

    def read(self, name):
        def moved(found):
            day = date.fromisoformat(found[0]) + self._shift
            return day.isoformat() if "-" in found[0] else day.strftime("%Y%m%d")

        text = DATE.sub(moved, (self.folder / name).read_text())
        return re.sub(r"stored-\w+", lambda found: self._namespaces[found[0]], text)

    def of(self, kind):
        return [each for each in self.stored if each["kind"] == kind]

    def restore(self, api):
        released = json.loads((self.folder / "install.json").read_text())
        api.apply(*released)
        for path in set(map(path_of, [*guards(), *crds()])) - set(map(path_of, released)):
            api.delete(path)
        uids = {}
        for each in self.stored:
            old_uid = each["metadata"].get("uid")
            for key in SERVERS_OWN:
                each["metadata"].pop(key, None)
            for named in (
                *each["metadata"].get("ownerReferences", ()),
                *each.get("spec", {}).get("grants", ()),
            ):
                named["uid"] = uids[named["uid"]]
            uids[old_uid] = api.create(each)["metadata"]["uid"]
            if each["apiVersion"] != "v1" and "status" in each:
                api.patch(path_of(each) + "/status", {"status": each["status"]})
        quotas = self.of("ResourceQuota")
        wait_for(
            "the quotas to sync", lambda: all(api.get(path_of(each))["status"].get("used") for each in quotas)
        )


def too_much(namespace):
    """Every stored budget has room for two cards. Only the guards refuse these: the keys alone would not."""
    return [pod(namespace, {GPU: 2, mig("3g.40gb"): 1}, **on(A100)), pod(namespace, {mig("9g.9gb"): 1})]


@contextmanager
def asking_for_too_much(world, namespaces):
    """Meanwhile no guard may refuse what fits."""
    pods, done = [each for name in namespaces for each in too_much(name)], threading.Event()

    def ask():
        answers, fitting = [], []
        while not done.wait(0.1):
            answers += [world.api.try_create(each).status for each in pods]
            fitting += [world.api.dry_run(pod(name, {GPU: 1}, **on(A100))) for name in namespaces]
        return answers, [each.message for each in fitting if not each.ok]

    def refused_in_a_dry_run(each):
        return world.api.dry_run(each).status == 403

    wait_for(
        "the release's guards to load",
        lambda: all(refused_in_a_dry_run(too_much(name)[1]) for name in namespaces),
    )
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask)
        try:
            yield
        finally:
            done.set()
    answers, locked_out = asking.result()
    assert set(answers) - {409} == {403}  # the first release's guards leave some to a write that can conflict
    assert locked_out == []


def upgrade(world, first, policies):
    if first == "guards":
        world.api.apply(*removable(foundation()))
        world.start_operator()
    else:
        world.start_operator(wait=False)
        for name in policies:
            wait_for(
                "the old guards to show",
                lambda name=name: world.condition(name, "Enforced")["reason"].startswith("Guard"),
            )
        world.api.apply(*removable(foundation()))
    for name in policies:
        world.wait_condition(name, "Enforced", "True")
    wanted = ledger_crd()
    wait_for(
        "the operator to apply the ledger's CRD",
        lambda: (
            (world.api.find(path_of(wanted)) or {}).get("spec", {}).get("versions")
            == wanted["spec"]["versions"]
        ),
    )


def with_its_limits(stored):
    """Beside another quota, keys are lifted and an annotation holds their limits, for the guards to enforce."""
    if lifted := stored["metadata"].get("annotations", {}).get(LIFTED_ANNOTATION):
        limits = dict(each.split("=") for each in lifted.split(","))
        return stored | {"spec": stored["spec"] | {"hard": stored["spec"]["hard"] | limits}}
    return stored


def hours(report):
    return {
        (each["namespace"], each["policy"], each["model"]): each["heldGPUHours"] for each in report["rows"]
    }


def assert_the_ledger_and_grants_carry_on(world, release):
    (page,) = release.of("GPULedger")
    wait_for(
        "the ledger to go on",
        lambda: max(each["spec"]["through"] for each in world.api.items(LEDGER)) > page["spec"]["through"],
    )
    then, now = json.loads(release.read("report.json")), data(world.cli, "report", "--since=3d")
    assert (hours(now), now["ledgerBegan"]) == (hours(then), then["ledgerBegan"])
    for each in release.of("GPUGrant"):
        stored = world.api.get(path_of(each))
        assert (stored["spec"], stored["status"]["phase"]) == (each["spec"], each["status"]["phase"])


@pytest.mark.usefixtures("clean_classes")
@pytest.mark.parametrize("folder", RELEASES, ids=lambda path: path.name)
@pytest.mark.parametrize("first", ["guards", "operator"])
def test_stored_objects_are_served_in_either_order_of_upgrade(world, folder, first):
    release = Release(world, folder)
    policies, quotas = release.of("GPUQuotaPolicy"), release.of("ResourceQuota")
    enforcing = [each["metadata"]["name"] for each in policies if each["spec"].get("enforcement") != "Warn"]
    limited = {
        each["metadata"]["namespace"]
        for each in quotas
        if ENFORCEMENT_LABEL not in each["metadata"]["labels"]
    }
    try:
        release.restore(world.api)
        with History(world.api) as history, asking_for_too_much(world, limited):
            upgrade(world, first, enforcing)
            wait_for(
                "the team to have a new leader",
                lambda: any(each["type"] == "MODIFIED" for each in history.events),
            )
            history.catch_up()
    finally:
        install(world.cluster)

    assert history.lost() == []
    versions = defaultdict(list)
    for each in history.events:
        versions[each["object"]["metadata"]["uid"]].append(with_its_limits(each["object"]))
    for before, after in (step for each in versions.values() for step in pairwise(each)):
        assert BUDGETS_ANNOTATION not in before["metadata"]["annotations"] or not list(
            loosened(before, after)
        )
    for each in (*policies, *quotas):
        assert with_its_limits(world.api.get(path_of(each)))["spec"] == each["spec"]
    if release.of("GPULedger"):
        assert_the_ledger_and_grants_carry_on(world, release)
    for name in limited:  # in one of them, the second card is a grant's
        assert world.admit(pod(name, {GPU: 2}, **on(A100)))
    assert any(
        each.get("name") == mig("2g.20gb") and "absentSince" in each for each in world.report()["resources"]
    )


def test_an_upgrade_takes_back_what_every_user_was_given(world):
    released = json.loads((ROOT / "tests/released/150cb6a/install.json").read_text())
    (binding,) = (each for each in released if "system:authenticated" in json.dumps(each))
    world.api.delete(path_of(binding))
    world.cluster.kubectl("apply", "-f", "-", stdin=json.dumps(binding))
    try:
        world.cluster.kubectl("apply", "-f", ROOT / "config/guards/rbac.yaml")
        assert "subjects" not in world.api.get(path_of(binding))
    finally:
        world.api.delete(path_of(binding))
        install(world.cluster)
