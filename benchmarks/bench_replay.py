"""How much GPU time a team of 20 namespaces gets, against one plain quota over the same demand in one namespace.

Seeded Jobs, services and bare pods of 1 to 8 GPUs arrive for six hours, in virtual time, under a budget of 64.
A service loses a pod to a drain and is rolled out once, and its pods take 30 s to stop. Half of the bare pods are
tried once, and half every 10 s for five minutes. The operator's own reconcilers move the allowance, and wake nothing.
Admission and the controllers are the stand-ins of tests/support/controllers.py, which retry as Kubernetes does. A bare
pod that gives up is lost, and so is the time that a service waits. A Job's pods work one by one, so no deadlock
handicaps the plain quota.
"""

from benchmarks.result import Result
from tests.support.replay import arrivals, replay

HOURS, LOAD = 6, 1.3  # demand is that multiple of the budget
# Sharing, what arrives, seeds, and the most GPU time to lose, in percent.
# Optimistic refuses what the plain quota does, so chance plays little part in its ratio. Kept places would.
CASES = (
    ("Exact", ("Job", "Job", "Service", "Pod", "Task"), (1, 2, 3), 5),
    ("Optimistic", ("Job", "Job", "Deployment", "Pod", "Pod"), (1,), 1),
)


def totals(demands, **spec):
    """GPU-hours, and how many of the services' pods were replaced and lost."""
    runs = [replay(each, HOURS, **spec) for each in demands]
    services = [service for _, each in runs for service in each]
    hours = sum(pods.gpu_seconds for pods, _ in runs) / 3600
    return hours, sum(each.replaced for each in services), sum(each.lost for each in services)


def run():
    for sharing, kinds, seeds, target in CASES:
        demands = [arrivals(seed, HOURS, LOAD, kinds) for seed in seeds]
        plain, plain_replaced, plain_lost = totals(demands)
        shared, replaced, lost = totals(demands, sharing=sharing)
        yield Result(f"{sharing}: GPU-hours", shared, baseline=plain)
        yield Result(f"{sharing}: GPU time lost", 100 * (1 - shared / plain), "%", at_most=target)
        if replaced:
            yield Result(f"{sharing}: replicas lost, of {replaced} replaced", lost, at_most=0)
            yield Result(f"plain quota: replicas lost, of {plain_replaced} replaced", plain_lost)
