"""A plain quota misses MIG; a policy does not."""

import time
from collections import Counter

import yaml

from gpuquota.model.names import API_VERSION
from gpuquota.sandbox import objects
from gpuquota.sandbox.api import Answer, Api, path_of
from gpuquota.sandbox.narrator import Stage
from gpuquota.sandbox.objects import GPU, mig
from gpuquota.sandbox.processes import wait_for
from gpuquota.sandbox.traffic import burst

TEAM = "ml-team"
POLICY = "research"
# Fourteen partitions: ten small and four large, which is more than three cards' worth.
LAYOUT = {"1g.10gb": 10, "3g.40gb": 4}
BURST = [mig(profile) for profile, count in LAYOUT.items() for _ in range(count)]


def play(stage: Stage) -> None:
    stage.cluster.add_namespace(TEAM)
    _plain_quota(stage)
    _mig_walks_past(stage)
    _policy_holds(stage)
    _new_profile(stage)


def _plain_quota(stage: Stage) -> None:
    api = stage.cluster.api
    stage.scene("A plain ResourceQuota of 2 GPUs")
    api.apply(objects.whole_node("gpu-1", 4), objects.whole_node("gpu-2", 4))
    plain = api.create(objects.quota(TEAM, "gpus", {f"requests.{GPU}": 2}))
    wait_for("the quota to sync", lambda: api.get(path_of(plain))["status"].get("hard"))
    answers = [api.try_create(objects.pod(TEAM, {GPU: 1})) for _ in range(3)]
    stage.say(f"{len(answers)} pods ask for one {GPU} each: {_tally(answers)}.")
    stage.say(_cause(answers[-1]))


def _mig_walks_past(stage: Stage) -> None:
    api = stage.cluster.api
    stage.scene("A node turns to MIG, and its partitions walk past the quota")
    _clear(api)
    api.apply(objects.mig_node("gpu-2", LAYOUT))
    stage.say(f"{len(BURST)} pods ask for a partition each: {_tally(_burst(api))}.")
    stage.kubectl("get", "resourcequota", "-n", TEAM)


def _policy_holds(stage: Stage) -> None:
    api = stage.cluster.api
    stage.scene("The policy goes on, and the same burst stops at the budget")
    _clear(api)
    api.delete(f"/api/v1/namespaces/{TEAM}/resourcequotas/gpus")
    policy = objects.policy(POLICY, TEAM, gpus=2)
    stage.kubectl("apply", "-f", "-", stdin=yaml.safe_dump(policy, default_flow_style=None, sort_keys=False))
    stage.kubectl("wait", "--for=condition=Ready", f"gpuquotapolicy/{POLICY}")
    answers = _burst(api)
    # Concurrent requests are refused together; a controller would retry each.
    answers = [
        answer if answer.ok else api.try_create(objects.pod(TEAM, {name: 1}))
        for answer, name in zip(answers, BURST, strict=True)
    ]
    stage.say(f"The same {len(BURST)} pods, each retried once: {_tally(answers)}.")
    stage.say(_cause(next(each for each in reversed(answers) if not each.ok)))
    stage.gpuquota("status")


def _new_profile(stage: Stage) -> None:
    api, new = stage.cluster.api, objects.pod(TEAM, {mig("2g.20gb"): 1})
    stage.scene("A new profile appears, and is covered with no edit")
    _clear(api)
    stage.say(_cause(api.try_create(new)))
    began = time.monotonic()
    api.apply(objects.mig_node("gpu-3", {"2g.20gb": 12}))
    first = wait_for("the new key", lambda: answer if (answer := api.try_create(new)).ok else None)
    stage.say(f"A node offers it; {time.monotonic() - began:.1f} s later the first pod is admitted.")
    answers = [first, *(api.try_create(new) for _ in range(11))]
    stage.say(f"{len(answers)} pods ask for it: {_tally(answers)}.")
    stage.gpuquota("inventory")
    path = f"/apis/{API_VERSION}/gpuquotapolicies/{POLICY}"
    wait_for("the status", lambda: (status := api.get(path)["status"]).get("used") == status["budget"])
    stage.cluster.kubectl("wait", "--for=condition=Ready", f"gpuquotapolicy/{POLICY}")
    stage.kubectl("get", "gpuquotapolicies")


def _burst(api: Api) -> list[Answer]:
    return burst(api, [objects.pod(TEAM, {name: 1}) for name in BURST])


def _clear(api: Api) -> None:
    api.delete(f"/api/v1/namespaces/{TEAM}/pods")

    def uncharged() -> bool:
        quotas = api.items(f"/api/v1/namespaces/{TEAM}/resourcequotas")
        return all(amount == "0" for quota in quotas for amount in quota["status"]["used"].values())

    wait_for("the pods to be uncharged", uncharged)


def _tally(answers: list[Answer]) -> str:
    counts = Counter(answer.ok for answer in answers)
    return f"{counts[True]} admitted, {counts[False]} refused"


def _cause(answer: Answer) -> str:
    """The API server's own words, without the preamble that names the object and the guard."""
    return f"{answer.status}: {answer.message.split('is forbidden: ')[-1].split('denied request: ')[-1]}"
