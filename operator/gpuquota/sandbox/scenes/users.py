"""One student cannot take a class's GPUs."""

from gpuquota.sandbox import objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.hub import USERNAME, server
from gpuquota.sandbox.narrator import Stage
from gpuquota.sandbox.processes import wait_for

NAME = "class"
PARTITION = objects.mig("1g.10gb")


def play(stage: Stage) -> None:
    stage.scene("A JupyterHub class: one GPU for each student")
    api, here = stage.cluster.api, {"kubernetes.io/hostname": NAME}
    policy = objects.policy(NAME, NAME, gpus=4, perUser={"label": USERNAME, "gpus": 1})

    def is_refused(user: str, partitions: int) -> str:
        said = api.dry_run(server(NAME, user, {PARTITION: partitions}, "more")).message
        return said[said.index("exceeded quota") :] if "GPU limit for user" in said else ""

    stage.cluster.add_namespace(NAME)
    api.apply(objects.mig_node(NAME, {"1g.10gb": 28}), policy)
    stage.say(f"The class has 4 GPUs, cut into 28 partitions. Its policy gives each {USERNAME} one GPU.")
    wait_for("the guard", lambda: is_refused("alice", 8))
    first = server(NAME, "alice", {PARTITION: 7}, nodeSelector=here)
    wait_for("alice's server", lambda: api.try_create(first).ok)
    stage.say("Alice starts a server with 7 partitions. When she starts another, the hub shows her:")
    stage.say(wait_for("a refusal", lambda: is_refused("alice", 1)))
    second = server(NAME, "bob", {PARTITION: 2}, nodeSelector=here)
    wait_for("bob's server", lambda: api.try_create(second).ok)
    stage.say("Bob still gets in.")
    stage.gpuquota("status", "-n", NAME)
    for each in (first, second, policy):
        api.delete(path_of(each))
