import json

from gpuquota.sandbox.objects import GPU, job, pod, whole_node
from gpuquota.sandbox.processes import wait_for
from tests.support.people import kubeconfig_of


def test_a_tenant_learns_why_with_the_view_role_and_frees_the_gpus(world, reader):
    imaging = reader.namespace("imaging")
    world.api.apply(whole_node("whole"))
    viewer, editor = (kubeconfig_of(world, imaging, role, role) for role in ("view", "edit"))
    world.start_operator()
    world.enforce("imaging", imaging, gpus=4)
    world.admit(pod(imaging, {GPU: 3}, "notebook"))
    (reader.folder / "pod.yaml").write_text(json.dumps(pod(imaging, {GPU: 2}, "experiment")))

    reader.follow("See your budget", user=viewer, as_shown=True)
    assert "OverBudget" in reader.follow("A pod was refused", user=viewer, fails=True)
    world.api.create(job(imaging, "train", {GPU: 2}))
    reader.follow("A Job or Deployment has no pods", user=viewer, fails=True, as_shown=True)

    reader.follow("What to do", user=editor)
    wait_for("the Job's pod", lambda: "train-" in str(world.pods(imaging)), timeout=120)
