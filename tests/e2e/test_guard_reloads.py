"""The API server compiles a policy again at each change, also to its status, while the guards are running."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from gpuquota.guards.admission import guard, on
from gpuquota.sandbox import objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import GPU, pod
from gpuquota.sandbox.processes import wait_for


def strangers_policy(edition):
    """It has many variables, so that compiling it takes a while."""
    spec = {
        "variables": [{"name": f"v{edition}_{each}", "expression": "1"} for each in range(2000)],
        "validations": [{"expression": "false", "message": f"edition {edition}"}],
    }
    return guard("stranger", [on("", "podtemplates", "CREATE")], spec)


@pytest.mark.loopback
@pytest.mark.kubernetes("1.30")
def test_the_api_server_survives_a_change_to_any_policy_while_the_guards_refuse_pods(world):
    team, done = world.namespace(), Event()
    world.api.apply(objects.whole_node("whole"))
    world.start_operator()
    world.enforce("research", team, gpus=1)
    world.admit(pod(team, {GPU: 1}))
    template = {
        "apiVersion": "v1",
        "kind": "PodTemplate",
        "metadata": {"name": "probe", "namespace": team},
        "template": {"spec": pod(team)["spec"]},
    }

    def keep_asking():
        statuses = set()
        while not done.is_set():
            statuses.add(world.api.try_create(pod(team, {GPU: 1})).status)
        return statuses

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(keep_asking) for _ in range(3)]
        try:
            for edition in range(5):
                world.api.apply(*strangers_policy(edition))
                words = f"edition {edition}"
                wait_for(words, lambda words=words: words in world.api.dry_run(template).message)
        finally:
            done.set()
            for each in strangers_policy(0):
                world.api.delete(path_of(each))
    assert [each.result() for each in clients] == [{403}] * 3
