"""What tells a platform team that a service is refused, or that a grant waits for the operator."""

from gpuquota.sandbox import objects
from gpuquota.sandbox.objects import GPU
from gpuquota.sandbox.processes import wait_for


def test_a_grant_says_when_no_operator_runs_and_a_refused_service_has_a_metric(world):
    namespace = world.namespace()
    world.api.apply(objects.whole_node("whole"), objects.policy("solo", namespace, gpus=1))
    idle = world.cli("grant", "solo", "--gpus=1", "--for=1d")
    assert (idle.returncode, "has no effect yet" in " ".join(idle.stderr.split())) == (0, True)

    operator = world.start_operator()
    world.enforce("solo", namespace, gpus=1)
    assert world.cli("grant", "solo", "--gpus=1", "--for=1d", "--from=2999-01-01T00:00Z").stderr == ""
    world.api.apply(objects.deployment(namespace, "serve", {GPU: 4}, 3))
    series = f'gpuquota_refused_pods{{kind="Deployment",namespace="{namespace}",workload="serve"}} 3.0'
    wait_for("the metric", lambda: series in operator.fetch("/metrics")[1])
