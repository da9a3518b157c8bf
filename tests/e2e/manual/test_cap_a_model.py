import yaml

from gpuquota.sandbox.objects import GPU, pod, whole_node
from gpuquota.sandbox.processes import wait_for
from tests.support.models import H100, L4, on


def test_the_capped_model_fills_and_the_other_stays_open(world, reader, clean_classes):
    def answer(**spec):
        return world.api.dry_run(pod(robotics, {GPU: 1}, **spec))

    robotics = reader.namespace("robotics")
    world.api.apply(whole_node("h100", 8, H100), whole_node("l4", 8, L4))
    world.start_operator()
    reader.follow("1. See which models you have", as_shown=True)
    reader.follow("2. Write the policy, and preview it")
    wait_for("the lines to add", lambda: "priorityClassName" in answer().message)
    wait_for("the cap's quota", lambda: answer(**on(H100, "h100")).ok)
    reader.follow("3. Have each pod name its model")
    wait_for("the cap", lambda: "limit of model h100" in answer(**on(H100, "h100")).message)
    assert answer(**on(L4)).ok

    reader.follow("4. Or let the cluster choose")
    printed = yaml.safe_load_all((reader.folder / "install.yaml").read_text())
    assert "MutatingAdmissionPolicy" in {each["kind"] for each in printed}
    reader.follow("5. See what is used", as_shown=True)
