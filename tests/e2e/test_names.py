"""Renamed cards, other accelerators and classifications, on a real control plane."""

import json

import pytest
import yaml

from gpuquota.sandbox import objects
from gpuquota.sandbox.processes import wait_for
from tests.support.names import KINDS, classification

H100, TPU, ODD = "nvidia.com/H100_SXM5_80GB", "google.com/tpu", "lab-7.example/big-card"


def admitted(world, team, name, pods=10):
    return sum(answer.ok for answer in world.burst([objects.pod(team, {name: 1})] * pods))


@pytest.fixture
def team(world):
    world.start_operator()
    return world.namespace()


def test_a_renamed_card_is_held_to_the_budget_and_a_tpu_to_its_cap(world, team):
    world.api.apply(objects.node("n", {H100: 16, TPU: 16}))
    world.enforce("gpus", team, gpus=1, resources=[{"name": TPU, "max": 3}])

    assert (admitted(world, team, H100), admitted(world, team, TPU)) == (1, 3)
    wait_for("the status to count the card alone", lambda: world.status("gpus").get("used") == "1")


def test_the_name_guard_and_python_agree_on_what_a_gpu_is(world, team):
    world.enforce("gpus", team, gpus=1)
    names = [name for each in KINDS.values() for name in each]

    answers = world.burst([objects.pod(team, {name: 1}) for name in names])

    refused = {name for name, answer in zip(names, answers, strict=True) if not answer.ok}
    assert refused == set(KINDS["GPU"])
    assert all("has no key" in answer.message for answer in answers if not answer.ok)


def test_one_classification_tells_the_operator_and_the_commands(world, team, tmp_path):
    def notes():
        return " ".join(world.status("gpus").get("notes", []))

    def has_key(name):
        return f"requests.{name}" in world.quota(team, "gpus")["status"]["used"]

    world.api.apply(objects.node("n", {ODD: 16, H100: 16}))
    world.enforce("gpus", team, gpus=1)
    wait_for("the status to name it", lambda: f"UnclassifiedResource: {ODD}" in notes())
    declared = classification(gpuNames=[ODD], otherNames=[H100])
    (proposal := tmp_path / "site.yaml").write_text(yaml.safe_dump(declared))
    assert f"Newly counted: {ODD}" in " ".join(world.cli("plan", "-f", proposal).stdout.split())
    assert "always a GPU" in world.api.try_create(classification("bad", otherNames=[objects.GPU])).message

    world.api.apply(declared)

    wait_for("the keys to follow", lambda: has_key(ODD) and not has_key(H100) and not notes())
    world.admit(objects.pod(team, {ODD: 1}))
    world.admit(objects.pod(team, {H100: 1}))
    assert (admitted(world, team, ODD), admitted(world, team, H100)) == (0, 10)
    listed = json.loads(world.cli("inventory", "-o", "json").stdout)
    assert ([each["name"] for each in listed["resources"]], listed["uncharged"]) == ([ODD], [])
