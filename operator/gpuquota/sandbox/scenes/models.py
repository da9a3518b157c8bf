"""Pods that name no GPU model fill the capped one first, and then the next."""

from collections import Counter

from gpuquota.guards.mutations import mutations
from gpuquota.model.meta import Json
from gpuquota.sandbox import objects
from gpuquota.sandbox.api import Answer
from gpuquota.sandbox.narrator import Stage
from gpuquota.sandbox.processes import wait_for

NAME = "robotics"
_PRODUCTS = {"h100": "NVIDIA-H100-80GB-HBM3", "l4": "NVIDIA-L4"}
_PODS, _CAP = 5, 2


def play(stage: Stage) -> None:
    stage.scene("A budget for each GPU model")
    api = stage.cluster.api
    on_h100: Json = {
        "nodeSelector": {f"{objects.GPU}.product": _PRODUCTS["h100"]},
        "priorityClassName": "gpuquota.h100",
    }

    def ask(**spec: Json) -> Answer:
        manifest = objects.pod(NAME, {objects.GPU: 1}, **spec)  # type: ignore[arg-type]
        return api.dry_run(manifest)

    def refusal(words: str, **spec: Json) -> str:
        message = wait_for("a refusal", lambda: words in (found := ask(**spec).message) and found)
        return str(message).rpartition("denied request: ")[2]

    def nodes() -> Counter[str] | None:
        found = Counter(each["spec"].get("nodeName") for each in api.items(f"/api/v1/namespaces/{NAME}/pods"))
        return found if found.total() == _PODS and None not in found else None

    stage.cluster.add_namespace(NAME)
    api.apply(*(objects.whole_node(name, 8, product) for name, product in _PRODUCTS.items()))
    api.apply(objects.policy(NAME, NAME, gpus=8, models=[{"name": "h100", "gpus": _CAP}, {"name": "l4"}]))
    stage.say(f"Namespace {NAME} may hold 8 GPUs, {_CAP} of them H100. Every card is called {objects.GPU}.")
    wait_for("the model's quota", lambda: ask(**on_h100).ok)
    stage.say(f"A pod that names no model is told what to add: {refusal('For l4')}")
    if stage.cluster.mutation_version is None:
        stage.say("From Kubernetes 1.34, a MutatingAdmissionPolicy adds those lines.")
        return
    api.apply(*mutations(stage.cluster.mutation_version))
    wait_for("the mutation", lambda: ask().ok and ask(nodeSelector={"kubernetes.io/hostname": "l4"}).ok)
    for _ in range(_PODS):
        wait_for("a pod", lambda: api.try_create(objects.pod(NAME, {objects.GPU: 1})).ok)
    bound = wait_for("the pods to be bound", nodes)
    stage.say(
        f"With the mutation installed, {_PODS} such pods are bound: {bound['h100']} on h100, {bound['l4']} on l4."
    )
    stage.say(f"One more that insists on an H100: {refusal('limit of model', **on_h100)}")
    stage.gpuquota("status", "-n", NAME)
