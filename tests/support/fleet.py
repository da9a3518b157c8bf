"""A fleet of whole and partitioned 80 GB cards, and what its pods cost, written down independently."""

from gpuquota.sandbox.objects import GPU, mig, mig_node, whole_node

# Compute slices of 7 and memory slices of 8.
SLICES = {
    GPU: (7, 8),
    mig("1g.10gb"): (1, 1),
    mig("1g.20gb"): (1, 2),
    mig("2g.20gb"): (2, 2),
    mig("3g.40gb"): (3, 4),
    mig("4g.40gb"): (4, 4),
}
SMALL = {mig("1g.10gb"): 1}
MIXED_FLEET = (
    whole_node("whole", 64),
    mig_node("partitioned", {name.partition("mig-")[2]: 128 for name in SLICES if name != GPU}),
)


def slices(amounts):
    """Of resource names or quota keys, with their counts."""
    pairs = [(SLICES[name.removeprefix("requests.")], int(count)) for name, count in amounts]
    return tuple(sum(size[dimension] * count for size, count in pairs) for dimension in (0, 1))


def slices_held(pods):
    live = (pod for pod in pods if pod["status"].get("phase") not in ("Succeeded", "Failed"))
    return slices(
        pair
        for pod in live
        for each in pod["spec"]["containers"]
        for pair in each["resources"].get("limits", {}).items()
        if pair[0] != "cpu"
    )
