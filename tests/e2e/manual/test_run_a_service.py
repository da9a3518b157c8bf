import shlex

from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.kubelet import Kubelet
from gpuquota.sandbox.objects import GPU, job, whole_node
from gpuquota.sandbox.processes import wait_for


def test_a_service_beside_batch_is_updated_drained_and_scaled_up(world, reader, clean_classes):
    chat, training = map(reader.namespace, ("chat", "training"))
    world.api.apply(whole_node("one"), whole_node("two"))
    world.start_operator()

    def images():
        return [each["spec"]["containers"][0]["image"] for each in world.pods(chat)]

    def batch():
        return [each for each in world.pods(training) if "deletionTimestamp" not in each["metadata"]]

    with Kubelet(world.api, [chat, training], 0.3) as kubelet:
        reader.follow("Give it a budget")
        world.api.create(job(training, "batch", {GPU: 1}, parallelism=20))
        wait_for("batch to take the rest", lambda: len(batch()) == 3)

        kubelet.starting.clear()
        reader.follow("Update it", 0)
        reader.follow("Update it", 1, until="uses 1 of the surge")
        kubelet.starting.set()
        wait_for("the update", lambda: images() == ["example.com/llm:2"] * 3, timeout=120)

        assert "evicted" in reader.follow("Drain a node")
        wait_for("the replacements", lambda: len(images()) == 3)
        assert len(batch()) == 3

        reader.follow("Scale it up")
        reader.follow("When it waits", fails=True, until="is spent")

        def has_scaled_up():
            if len(pods := batch()) == 3:
                world.api.delete(path_of(pods[0] | {"apiVersion": "v1", "kind": "Pod"}))
            said = world.cli("why", "deploy/llm", "-n", chat).stdout
            for line in (each for each in said.splitlines() if "kubectl annotate" in each):
                world.cluster.kubectl(*shlex.split(line[line.index("annotate") :]))
            return len(images()) == 4

        wait_for("the fourth replica", has_scaled_up)
        assert len(batch()) == 2
