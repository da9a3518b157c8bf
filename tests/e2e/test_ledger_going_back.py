"""The CRD of 150cb6a, on a real API server, takes nothing from the hours by user and label."""

import json

from gpuquota.install.crds import ledger_crd
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import GPU, pod, whole_node
from gpuquota.sandbox.processes import wait_for
from tests.support.installers import ROOT
from tests.support.people import data
from tests.support.world import LEDGER


def test_a_backup_and_a_restore_under_the_released_crd_keep_users_labels_and_the_fleet(world):
    def report():
        found = data(world.cli, "report", "--since=1h", "--by=user", "--by=label:project")
        return found["rows"], found["fleet"]

    def prunes():
        spec = page["spec"] | {"namespaceGaps": []}
        probe = page | {"metadata": {"name": "probe"}, "spec": spec}
        return "namespaceGaps" not in api.request("POST", LEDGER + "?dryRun=All", probe).expect_ok()["spec"]

    api, team = world.api, world.namespace()
    api.apply(whole_node("whole"))
    operator = world.start_operator()
    world.enforce("class", team, gpus=8, perUser={"label": "user"}, reportLabels=["project"])
    manifest = pod(team, {GPU: 1}, nodeName="whole")
    manifest["metadata"]["labels"] = {"user": "ada", "project": "x"}
    world.admit(manifest)
    wait_for("her hours", lambda: any(row["user"] == "ada" for row in report()[0]), every=0.5)
    operator.stop()
    before, (*_, page) = report(), api.items(LEDGER)

    released = json.loads((ROOT / "tests/released/150cb6a/install.json").read_text())
    try:
        api.apply(*(each for each in released if path_of(each) == path_of(ledger_crd())))
        wait_for("the released schema to apply", prunes)
        backup = world.cluster.kubectl("get", "gpuledgers", "-o", "yaml")
        api.delete(LEDGER)
        world.cluster.kubectl("create", "-f", "-", stdin=backup)
        assert report() == before and before[1]["unheldGPUHours"] > 0
    finally:
        api.apply(ledger_crd())
        wait_for("this version's schema to apply", lambda: not prunes())
