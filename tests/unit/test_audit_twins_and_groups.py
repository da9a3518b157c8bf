"""Workloads that depend on a twin, and which findings `audit` prints as one."""

import pytest

from gpuquota.sandbox import objects
from gpuquota.sandbox.objects import GPU, mig
from tests.support.audit import TEAM, in_files, only, quota, running
from tests.support.mig import run


def server(twin, limits):
    found = objects.deployment(TEAM, "serve", limits, 1)
    found["spec"]["template"]["spec"]["priorityClassName"] = twin
    return found


@pytest.mark.parametrize("limits", [{GPU: 1}, {"cpu": 1}])
def test_a_workload_that_names_a_twin_is_listed_with_its_original_class(limits):
    finding = only(in_files(server("gpuquota.h100.high", limits)), "NamesTwin")
    assert (finding.severity, finding.about.ref) == ("info", "Deployment/serve")
    assert "set spec.template.spec.priorityClassName to high" in finding.fix


def test_a_twin_that_no_policy_keeps_is_a_warning_and_a_pod_that_runs_needs_none():
    findings = in_files(
        server("gpuquota.h100", {GPU: 1}),
        running({GPU: 1}, priorityClassName="gpuquota.h100"),
        complete=frozenset({"GPUQuotaPolicy"}),
    )
    finding = only(findings, "NamesTwin")
    assert (finding.severity, "delete spec.template.spec.priorityClassName" in finding.fix) == (
        "warning",
        True,
    )


def test_a_namespace_that_has_gone_around_its_quota_is_not_grouped_with_those_that_have_not():
    quotas = [quota({f"requests.{GPU}": 1}, namespace=name) for name in "abcd"]
    nodes = [objects.whole_node("whole"), objects.mig_node("node", {"1g.10gb": 14})]
    text = " ".join(
        run("audit", [*nodes, *quotas, running({mig("1g.10gb"): 14}, namespace="d")]).stdout.split()
    )
    assert "none has yet" in text and "2 more like it" in text
    assert "14 (2 GPUs) already went that way" in text
