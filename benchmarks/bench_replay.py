"""How much GPU time a team of 20 namespaces gets, against one plain quota over the same demand in one namespace.

Seeded Jobs, Deployments and one-shot pods of 1 to 8 GPUs arrive for six hours, in virtual time, under a budget of 64.
The operator's own reconcilers move the allowance. Admission and the controllers are the stand-ins of
tests/support/controllers.py, which retry as Kubernetes does. A one-shot pod that is refused is lost, and so is the
time that a Deployment waits. A Job's pods work one by one, so no deadlock handicaps the plain quota.
"""

from benchmarks.result import Result
from tests.support.replay import arrivals, replay

HOURS = 6
RETRYING = ("Job", "Job", "Deployment")
EVERYTHING = (*RETRYING, "Pod", "Pod")
# Sharing, what arrives, its demand as a multiple of the budget, seeds, and the most GPU time to lose, in percent.
# Optimistic refuses what the plain quota does, so chance plays little part in its ratio.
CASES = (
    ("Exact", RETRYING, 1.3, (1, 2, 3), 5),
    ("Optimistic", EVERYTHING, 1.3, (1,), 1),
)


def run():
    for sharing, kinds, load, seeds, target in CASES:
        demands = [arrivals(seed, HOURS, load, kinds) for seed in seeds]
        plain = sum(replay(each, HOURS).gpu_seconds for each in demands) / 3600
        shared = sum(replay(each, HOURS, sharing=sharing).gpu_seconds for each in demands) / 3600
        what = f"{sharing}, {'with' if 'Pod' in kinds else 'without'} one-shot pods, demand {load:.0%} of the budget"
        yield Result(f"{what}: GPU-hours", shared, baseline=plain)
        yield Result(f"{what}: lost", 100 * (1 - shared / plain), "%", at_most=target)
