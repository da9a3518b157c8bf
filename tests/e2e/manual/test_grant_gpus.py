from gpuquota.sandbox.objects import GPU, pod, whole_node
from gpuquota.sandbox.processes import wait_for
from tests.support.people import shell


def test_a_grant_raises_the_budget_until_it_is_deleted(world, reader):
    def fits(gpus):
        return world.api.dry_run(pod(language, {GPU: gpus})).ok

    language = reader.namespace("language")
    world.api.apply(whole_node("whole", 16))
    world.start_operator()
    world.enforce("language", language, gpus=4)

    reader.follow("Grant them", 0)
    reader.follow("Grant them", 1, as_shown=True)
    wait_for("the grant", lambda: fits(12))
    assert "Active" in reader.follow("Extend it, or end it early")
    wait_for("the old budget", lambda: not fits(5) and fits(4))

    try:
        reader.follow("Let others grant")
        ask = "kubectl auth can-i create gpugrants --as=ada --as-group=research-leads"
        wait_for("the right", lambda: shell(world, ask, reader.folder, check=False).stdout == "yes\n")
    finally:
        world.api.delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/gpu-granters")
