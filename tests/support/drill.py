"""The scene of every fault test: a budget under steady pressure, and the checks that follow a fault."""

import itertools
import random
import threading
from collections import Counter, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from fractions import Fraction

from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import GPU, mig, mig_node, pod, policy, whole_node
from gpuquota.sandbox.processes import wait_for
from tests.support.history import History, budget, is_charge, loosened, used
from tests.support.proxy import Proxy

POLICY = "drill"
LABELS = {"drill": "yes"}
FLEET = (whole_node("whole"), mig_node("sliced", {"1g.10gb": 56, "3g.40gb": 16}))
# Compute and memory on an 80 GB card, written out so that the checks do not lean on the operator's weights.
WORTH = {
    GPU: (1, 1),
    mig("1g.10gb"): (Fraction(1, 7), Fraction(1, 8)),
    mig("3g.40gb"): (Fraction(3, 7), Fraction(1, 2)),
}
FIRST_BUDGET = 4
_AT_ONCE = 3  # so that charges race for the last of the budget
SHORT_LEASE = "--lease-duration=6s"


def gpus_charged(quota):
    counts = used(quota)
    return max(
        sum(shares[index] * counts.get(f"requests.{name}", 0) for name, shares in WORTH.items())
        for index in (0, 1)
    )


def leads(operator):
    return any(
        line.split()[-1] in ("1", "1.0")
        for line in operator.fetch("/metrics")[1].splitlines()
        if line.startswith("gpuquota_leader")
    )


def wait_unready(operator, cause="", timeout=60):
    """Until /readyz fails with this cause. It may give another first, such as not having listed yet."""

    def says_so():
        status, text = operator.fetch("/readyz")
        return status == 503 and cause in text

    wait_for(f"/readyz to fail with {cause!r}", says_so, timeout)


class Traffic:
    """Asks for GPUs without end, and frees one when most are refused, so that the budget stays nearly full."""

    def __init__(self, api, namespaces):
        self._api, self._namespaces = api, list(namespaces)
        self.answers = Counter()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def _run(self):
        choices, held = random.Random(0), defaultdict(deque)
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            for namespace in itertools.cycle(self._namespaces):
                if self._done.wait(0.15):
                    return
                pods = [pod(namespace, {name: 1}) for name in choices.choices(list(WORTH), k=_AT_ONCE)]
                answers = list(pool.map(self._api.try_create, pods))
                admitted = [path_of(each.body) for each in answers if each.ok]
                refused = sum("exceeded" in each.message for each in answers)
                self.answers.update(admitted=len(admitted), refused=refused)
                held[namespace] += admitted
                if refused > 1 and held[namespace]:
                    self._api.request("DELETE", held[namespace].popleft())

    def wait(self, *outcomes):
        """Until each of these has happened once more."""
        before = self.answers.copy()
        wait_for(
            f"GPU pods to be {' and '.join(outcomes)}",
            lambda: all(self.answers[each] > before[each] for each in outcomes),
            120,
        )


class Drill:
    """The budget is only ever lowered, so any rise in a limit is the operator's doing."""

    def __init__(self, world, stack):
        self.world, self.api, self._stack = world, world.api, stack
        self.gpus = Fraction(FIRST_BUDGET)
        self.api.apply(*FLEET)
        self.namespaces = [world.namespace(LABELS) for _ in range(2)]

    def proxy(self):
        return self._stack.enter_context(Proxy(self.api))

    def begin(self):
        """Once an operator runs."""
        self._apply()
        self.wait_enforced()
        self.history = self._stack.enter_context(History(self.api))
        self.traffic = self._stack.enter_context(Traffic(self.api, self.namespaces))
        self.traffic.wait("admitted", "refused")

    def _apply(self):
        self.api.apply(policy(POLICY, namespaceSelector={"matchLabels": LABELS}, gpus=str(self.gpus)))

    def tighten(self):
        """Gives the operator work: every quota must be written."""
        self.gpus -= 1
        self._apply()

    def add_namespace(self):
        self.namespaces.append(self.world.namespace(LABELS))
        return self.namespaces[-1]

    def budgets(self):
        return [(quota := self.world.quota(each, POLICY)) and budget(quota) for each in self.namespaces]

    def wait_written(self, timeout=60):
        wait_for(f"every quota to hold {self.gpus} GPUs", lambda: set(self.budgets()) == {self.gpus}, timeout)

    def wait_enforced(self, timeout=60):
        self.wait_written(timeout)
        self.world.wait_condition(POLICY, "Enforced", "True", timeout=timeout)
        self.world.wait_condition(POLICY, "Ready", "True", timeout=timeout)

    def claims_to_be_enforced(self):
        return self.world.condition(POLICY, "Enforced").get("status") == "True"

    def finish(self, *operators, timeout=60):
        """These operators recovered by themselves, and nothing went wrong on the way."""
        for operator in operators:
            operator.wait_ready(timeout)
        self.wait_enforced(timeout)
        self.tighten()
        self.add_namespace()
        self.wait_enforced(timeout)
        wait_for(
            "the status to count the new namespace",
            lambda: self.world.status(POLICY)["namespaceCount"] == len(self.namespaces),
        )
        self.world.wait_condition(POLICY, "Enforced", "True")
        for quota in (self.world.quota(each, POLICY) for each in self.namespaces):
            in_force, written = (int(quota[part]["hard"][f"requests.{GPU}"]) for part in ("status", "spec"))
            assert in_force <= written == self.gpus
        self.traffic.wait("admitted", "refused")
        assert [each.running for each in operators] == [True] * len(operators)
        wait_for("exactly one leader", lambda: sum(map(leads, operators)) == 1)
        self._check_history()

    def _check_history(self):
        self.history.catch_up()
        assert [each for each in self.history.lost() if each in self.namespaces] == []
        steps = [step for each in self.namespaces for step in self.history.steps(each)]
        assert [way for step in steps for way in loosened(*step)] == []
        charges = [
            (gpus_charged(after), budget(before)) for before, after in steps if is_charge(before, after)
        ]
        assert charges
        assert [(total, limit) for total, limit in charges if total > min(limit, FIRST_BUDGET)] == []


@contextmanager
def drill_in(world):
    with ExitStack() as stack:
        yield Drill(world, stack)
        for operator in world.operators:  # before their proxies, so that a log ends with the test
            operator.stop(grace=0)
