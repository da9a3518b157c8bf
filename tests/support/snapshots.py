"""Manifests in, records out, with no cluster."""

from dataclasses import replace

from gpuquota.files.read import snapshot_of
from gpuquota.policy.recall import inventory_of
from gpuquota.policy.render import render

NOW = 1_800_000_000.0


def snapshot(*objects, **facts):
    return replace(snapshot_of((each, None) for each in objects), **{"now": NOW} | facts)


def inventory(*objects):
    return inventory_of(snapshot(*objects), NOW)


def rendered(policy, *fleet, kubernetes=(1, 34)):
    return render(snapshot(policy).policies[0], inventory(policy, *fleet), kubernetes)
