"""Objects as a cluster would return them, and what the audit says about them."""

from gpuquota.audit.run import audit
from gpuquota.budget.amounts import Units
from gpuquota.model.meta import format_time
from gpuquota.sandbox import objects
from tests.support.snapshots import NOW, rendered, snapshot

EVERY_KIND = frozenset(
    ["Node", "Namespace", "ResourceQuota", "Pod", "DeviceClass", "ResourceSlice", "ResourceClaim"]
)
TEAM = "ml"


def seen(*manifests, without=(), kubernetes=(1, 34)):
    """As listed from a live cluster, by somebody who may not list the kinds in `without`."""
    return snapshot(
        *(each for each in manifests if each["kind"] not in without),
        complete=EVERY_KIND - set(without),
        unread=dict.fromkeys(without, "no right to list them"),
        kubernetes=kubernetes,
    )


def in_cluster(*manifests, **facts):
    return audit(seen(*manifests, **facts), NOW).findings


def in_files(*manifests, partial=False, **facts):
    return audit(snapshot(*manifests, **facts), NOW, partial=partial).findings


def faults(findings):
    """Errors and warnings, as (code, severity, subject)."""
    return [(each.code, each.severity, each.subject) for each in findings if each.severity != "info"]


def only(findings, code):
    [finding] = [each for each in findings if each.code == code]
    return finding


def with_metadata(manifest, age=None, **fields):
    created = {} if age is None else {"creationTimestamp": format_time(NOW - age)}
    return manifest | {"metadata": manifest["metadata"] | created | fields}


def synced(quota, used=None):
    """With the status that Kubernetes gives counted keys."""
    hard = quota["spec"]["hard"]
    counts = {key: "0" for key in hard if key.startswith("requests.") or key.endswith("/devices")}
    return quota | {"status": {"hard": hard, "used": counts | (used or {})}}


def quota(hard, used=None, name="gpus", namespace=TEAM, **spec):
    return synced(objects.quota(namespace, name, hard, **spec), used)


def running(limits, name="worker", namespace=TEAM, age=None, **spec):
    pod = objects.pod(namespace, limits, name, nodeName="node", **spec) | {"status": {"phase": "Running"}}
    return with_metadata(pod, age)


def managed(policy, *fleet, namespace=TEAM, used=None, allowance=None, team=None):
    """The quota that the operator writes for a policy."""
    result = rendered(policy, *fleet)
    annotations = result.annotations_for(allowance and Units(allowance)) | (
        {"gpuquota.dev/team": team} if team else {}
    )
    return synced(result.manifest(namespace, annotations), used)


def priority(operator, *values):
    expression = {"scopeName": "PriorityClass", "operator": operator, "values": list(values) or None}
    return {"matchExpressions": [expression]}


def slips_at(text, at, letter):
    """A letter dropped, added, replaced, in the other case, or swapped with the next."""
    head, here, tail = text[:at], text[at], text[at + 1 :]
    changed = ("", letter + here, letter, here.swapcase())
    return [*(head + each + tail for each in changed), head + tail[:1] + here + tail[1:]]
