import pytest

from gpuquota.sandbox.objects import GPU, pod
from gpuquota.sandbox.processes import wait_for
from tests.support.installers import CHART, helm
from tests.support.world import LEDGER


@pytest.mark.loopback
def test_limits_outlast_the_chart_and_the_ledger_goes_only_when_asked(empty, reader):
    home = ("--namespace=gpuquota-system", "--create-namespace")
    assert helm("install", "gpuquota", CHART, *home, kubeconfig=empty.cluster.kubeconfig).returncode == 0
    empty.cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    team = empty.namespace()
    operator = empty.start_operator()
    empty.enforce("research", team, gpus=1)
    wait_for("a page of the ledger", lambda: (empty.api.find(LEDGER) or {}).get("items"))

    reader.follow("Before you start")
    assert "name: research" in (reader.folder / "saved.yaml").read_text()
    operator.stop()
    reader.follow("Uninstall the chart")
    assert "exceeded quota" in empty.api.try_create(pod(team, {GPU: 2})).message

    reader.follow("Remove")
    empty.admit(pod(team, {GPU: 2}))
    assert empty.api.items(LEDGER)
    reader.follow("Delete the ledger")
    assert "gpuquota" not in empty.cluster.kubectl("get", "crd", "-o=name")
