"""A year of pods and claims through the real meter and ledger, against an integral that shares no code with them."""

import heapq
import itertools
import random
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from zoneinfo import ZoneInfo

import pytest

from gpuquota.cluster import watch
from gpuquota.cluster.client import ApiError
from gpuquota.controller.reconcilers import ledger as writer
from gpuquota.ledger import book
from gpuquota.ledger.breakdown import divided
from gpuquota.ledger.page import USER, merged_gaps
from gpuquota.ledger.report import Question, hours_report, unmetered
from gpuquota.ledger.series import PARTS
from gpuquota.model.periods import period_at
from gpuquota.sandbox import devices
from gpuquota.sandbox.objects import A100, GPU, grant, mig, mig_node, pod, policy, sliced_node
from tests.support.metering import H100, gpu_seconds, metered_cluster, scoped
from tests.support.simulation import namespace

DAY, PARIS = 86400, ZoneInfo("Europe/Paris")
SIZES = [  # node, what a pod asks for, its model, and how much of a card that is
    ("whole", {GPU: 1}, H100, Fraction(1)),
    ("whole", {GPU: 8}, H100, Fraction(8)),
    ("mig", {mig("1g.10gb"): 1}, A100, Fraction(1, 7)),
    ("mig", {mig("3g.40gb"): 3}, A100, Fraction(3, 2)),
    ("sliced", {GPU: 1}, "Tesla-T4", Fraction(1, 3)),
]
FLEET_GPUS = 8 + 2 + 4 + 1
FORGED_TIMES = (1, 4070908800)  # 1970 and 2099
USERS, PROJECTS = ("ada", "bo", "cy", ""), ("x", "y", "")
KATHMANDU = ZoneInfo("Asia/Kathmandu")
POLICIES = {
    "dev": lambda: policy(
        "paris",
        "dev",
        gpus=99,
        gpuHours={"limit": 9000, "period": "Month", "timeZone": "Europe/Paris"},
        perUser={"label": "user", "gpuHours": {"limit": 99, "period": "Week", "timeZone": str(KATHMANDU)}},
        reportLabels=["project"],
    ),
    "prod": lambda: policy("plain", "prod", gpus=99, reportLabels=["project"]),
}


@dataclass
class Life:
    namespace: str
    model: str
    gpus: Fraction
    start: int
    end: int
    deadline_at: int | None = None
    user: str = ""
    project: str = ""


def integral(lives, spans):
    return sum(each.gpus * max(min(each.end, b) - max(each.start, a), 0) for each in lives for a, b in spans)


def outside(since, until, holes):
    for start, end in sorted(holes):
        if since < min(start, until):
            yield since, min(start, until)
        since = max(since, end)
    if since < until:
        yield since, until


class Year:
    def __init__(self, cluster, seed):
        self.cluster, self.random = cluster, random.Random(seed)
        self.start, self.end = cluster.now, cluster.now + 366 * DAY
        self.lives, self.no_policy, self.faults = [], defaultdict(list), []
        self.longest_outage = 0
        self.policies = {inside: make() for inside, make in POLICIES.items()}
        self.unseen_edits = itertools.cycle([self.rename, self.add_a_policy, self.edit_the_grant])
        self.grant_edits, self.unreadable = [], []
        self._agenda, self._order = [], itertools.count()

    def at(self, second, action, *args):
        heapq.heappush(self._agenda, (second, next(self._order), action, args))

    def run(self, holders=300, faults=36):
        cluster, rng = self.cluster, self.random
        cluster.api.put(
            mig_node("mig", {"1g.10gb": 7, "3g.40gb": 2}), sliced_node("sliced", 4, 3, "Tesla-T4")
        )
        cluster.api.put(devices.resource_slice("dra", devices.whole_gpus(1, "dra", "NVIDIA L4")))
        cluster.api.put(namespace("batch"), namespace("lent"), namespace("prod", project="shared"))
        for each in (
            *self.policies.values(),
            scoped("timed", "batch", "Terminating"),
            scoped("untimed", "batch", "NotTerminating"),
            policy("lent", "lent", gpus=99),
            grant("tiny", "paris", self.end, gpuHours=0.1 + 0.2 - 0.3),
            grant("edited", "paris", self.end, gpuHours=1000),
        ):
            cluster.create(each)
        self.leader = self.new_replica()
        cluster.api.lose_answer = lambda call: call.method != "GET" and rng.random() < 0.03
        # Much happens around the ends of months, daylight saving and each fault, where it is hardest.
        months = [
            int(datetime(2027 + each // 12, each % 12 + 1, 1, tzinfo=zone).timestamp())
            for each in range(1, 13)
            for zone in (UTC, PARIS)
        ]
        shifts = [
            int(datetime(2027, month, day, 1, tzinfo=UTC).timestamp()) for month, day in ((3, 28), (10, 31))
        ]
        moments = []
        for slot in range(faults):
            start = self.start + DAY + slot * 10 * DAY
            near = [each for each in months + shifts if start <= each < start + 9 * DAY]
            moments.append(rng.choice(near) + rng.randint(-9, 3) if near else start + rng.randrange(DAY))
            fault = (
                self.crash,
                self.restart,
                self.two_leaders,
                self.lose_watches,
                self.restore,
                self.recreate,
            )[slot % 6]
            self.faults.append(fault.__name__)
            self.at(moments[-1], fault)
        for _ in range(holders):
            near = rng.choice(moments + months + shifts) + rng.randint(-20, 20)
            start = near if rng.random() < 0.6 else rng.randrange(self.start + 9, self.end - DAY)
            length = rng.choice([3, rng.randint(1, 30), rng.randint(1, 9000), rng.randint(1, 40 * DAY)])
            self.at(start, rng.choice([self.pod] * 5 + [self.claim]), min(length, self.end - start - 99))
        self.at(self.start + 9, self.run_for, "prod", 366 * DAY - 99)  # through every gap
        for month in range(12):  # half-way between two faults
            self.at(self.start + month * 30 * DAY + DAY // 2, self.lend_the_name)
            self.at(self.start + month * 30 * DAY + DAY // 3, self.confuse_the_parser)
            self.at(rng.choice(moments) - 30, self.gain_a_deadline, rng.choice([10, 31, 9000]))
        while self._agenda:
            second, _, action, args = heapq.heappop(self._agenda)
            cluster.advance_to(second)
            action(*args)
        cluster.advance_to(self.end)
        self.leader.renew()

    def new_replica(self):
        return self.cluster.start(skew=self.random.uniform(-7200, 7200))

    def pod(self, length):
        cluster, rng, now = self.cluster, self.random, self.cluster.now
        (node, limits, model, gpus), inside = rng.choice(SIZES), rng.choice(list(POLICIES))
        labels = self.labels()
        key, bound = cluster.run_pod(inside, limits, node=None, labels=labels), now + rng.choice([0, 0, 5])
        self.at(bound, cluster.bind, key, node)
        end, grace = bound + length, min(length, 30)
        self.live(key, Life(inside, model, gpus, bound, end, **labels))
        way = rng.randrange(5)
        if way == 0:
            self.at(end, cluster.delete, key)
        elif way == 3:
            self.at(
                bound + length // 2, cluster.delete_with_overflow, key, rng.choice([10**10 - 1, 18446744074])
            )
            self.at(end, cluster.api.remove, "pods", *key)
        elif way == 4:
            self.at(bound, cluster.forge, "pods", key, rng.choice(FORGED_TIMES))
            self.at(end, cluster.finish, key)
        else:
            self.at(
                *(
                    (end, cluster.finish, key, rng.randint(-90, 90))
                    if way == 1
                    else (end - grace, cluster.delete, key, grace)
                )
            )
            self.at(end + rng.choice([1, 60]), cluster.api.remove, "pods", *key)

    def labels(self):
        chosen = {"user": self.random.choice(USERS), "project": self.random.choice(PROJECTS)}
        return {key: value for key, value in chosen.items() if value}

    def live(self, pod_key, life):
        """Every other pod is relabelled on the way."""
        if life.end - life.start > 1 and self.random.random() < 0.5:
            moment, labels = self.random.randrange(life.start + 1, life.end), self.labels()
            self.at(moment, self.cluster.relabel, pod_key, dict.fromkeys(("user", "project")) | labels)
            self.lives.append(replace(life, end=moment))
            life = replace(life, start=moment, **{"user": "", "project": ""} | labels)
        self.lives.append(life)

    def claim(self, length):
        cluster, inside = self.cluster, self.random.choice(list(POLICIES))
        key = (f"claim-{len(self.lives)}", inside)
        manifest = devices.allocated(devices.claim(inside, key[0], devices.request()), "dra", "gpu-0")
        labels = self.labels()
        its_pod = cluster.run_claims_pod(inside, key[0], labels)
        allocation = manifest.pop("status") | {"reservedFor": [{"resource": "pods", "name": its_pod[0]}]}
        cluster.create(manifest)
        if self.random.random() < 0.5:
            cluster.forge("resourceclaims", key, self.random.choice(FORGED_TIMES))
        cluster.write_status("resourceclaims", key, allocation)
        self.live(
            its_pod, Life(inside, "NVIDIA-L4", Fraction(1), cluster.now, cluster.now + length, **labels)
        )
        self.at(cluster.now + length, cluster.write_status, "resourceclaims", key, {"allocation": None})

    def run_for(self, inside, length, deadline_at=None):
        cluster = self.cluster
        key = cluster.run_pod(inside)
        self.lives.append(Life(inside, H100, Fraction(1), cluster.now, cluster.now + length, deadline_at))
        self.at(cluster.now + length, cluster.delete, key)
        return key

    def gain_a_deadline(self, after):
        moment = self.cluster.now + after
        key = self.run_for("batch", after + 5000, moment)
        self.at(moment, lambda: self.cluster.api.edit("pods", *key, spec={"activeDeadlineSeconds": DAY}))

    def lend_the_name(self):
        """One team's hours end, and the next team's begin, in one day and under one policy."""
        cluster, now = self.cluster, self.cluster.now
        self.run_for("lent", 100)
        self.at(now + 200, cluster.api.remove, "namespaces", "lent")
        self.at(now + 300, cluster.create, namespace("lent"))
        for each in range(4):
            self.at(now + 400 + 100 * each, self.run_for, "lent", 7)

    def confuse_the_parser(self):
        cluster, now = self.cluster, self.cluster.now
        cluster.create(pod("batch", {GPU: "many"}, "odd"))
        self.at(now + 500, cluster.api.remove, "pods", "odd", "batch")
        self.unreadable.append((now - 1, now + 500))

    def rename(self):
        metadata = self.policies["prod"]["metadata"]
        self.cluster.api.remove("gpuquotapolicies", metadata["name"])
        metadata["name"] += "r"
        self.cluster.create(self.policies["prod"])

    def add_a_policy(self):
        self.cluster.create(policy("a-first", "prod", gpus=99))
        self.at(self.cluster.now + DAY, self.cluster.api.remove, "gpuquotapolicies", "a-first")

    def edit_the_grant(self):
        self.grant_edits.append(self.cluster.now)
        self.cluster.api.edit("gpugrants", "edited", spec={"gpuHours": 1000 - len(self.grant_edits)})

    def come_back(self, before=lambda: None):
        outage = self.random.choice([1, 15, 600, DAY // 2])
        self.longest_outage += outage
        self.at(self.cluster.now + outage // 2, next(self.unseen_edits))
        self.at(self.cluster.now + outage, lambda: (before(), setattr(self, "leader", self.new_replica())))

    def crash(self):
        self.leader.renew()
        self.at(self.cluster.now + self.random.randint(0, 2), lambda: (self.leader.kill(), self.come_back()))

    def restart(self):
        self.leader.stop()
        self.come_back()

    def two_leaders(self):
        """The old one never learns that it has lost the Lease, and both write for a while."""
        old = self.leader
        old.renew()
        self.leader = self.new_replica()
        self.longest_outage += 40
        self.at(self.cluster.now + 30, old.kill)
        self.at(self.cluster.now + 31, lambda: self.at(self.cluster.now, self.pod, 3))

    def lose_watches(self):
        api, outage = self.cluster.api, self.random.choice([2, 15, 90])
        self.longest_outage += outage
        api.fault = lambda _call: ApiError(self.random.choice([0, 410, 500]), "down")
        api.put(namespace("wakes-the-watches", at=str(self.cluster.now)))
        self.at(self.cluster.now + outage, setattr, api, "fault", lambda _call: None)

    def restore(self):
        """From a backup without status, uids or the Lease."""
        api = self.cluster.api
        self.leader.stop()
        backup = [
            {key: each[key] for key in ("apiVersion", "kind", "metadata", "spec")}
            for each in self.cluster.objects()
        ]
        for each in backup:
            api.remove("gpuledgers", each["metadata"]["name"])
        api.edit("leases", "gpuquota", "gpuquota-system", metadata={"annotations": None})
        self.come_back(lambda: api.put(*backup))

    def recreate(self):
        cluster, inside = self.cluster, self.random.choice(list(POLICIES))
        again, manifest = cluster.now + self.random.choice([1, 20, 4000]), self.policies[inside]
        cluster.api.remove("gpuquotapolicies", manifest["metadata"]["name"])
        self.no_policy[inside].append((cluster.now, again))
        self.at(again, cluster.create, manifest)


def local_days(year, zone):
    first = datetime.fromtimestamp(year.start, zone).replace(hour=0, minute=0, second=0)
    return itertools.pairwise(int((first + timedelta(each)).timestamp()) for each in range(367))


def check_the_odd_histories(year, ledger, gaps, last_team):
    timed = [replace(each, start=each.deadline_at) for each in year.lives if each.deadline_at]
    least = integral(timed, list(outside(year.start, year.end, gaps)))
    in_gaps = integral([each for each in year.lives if each.deadline_at], gaps)
    assert 0 < least <= gpu_seconds(ledger, policy="timed") <= least + in_gaps

    assert gpu_seconds(last_team) == 4 * 7 < gpu_seconds(ledger, namespace="lent")
    assert ledger.namespace_gaps.keys() == {"batch"}
    assert merged_gaps(ledger.namespace_gaps["batch"], 0, year.end) == year.unreadable

    # Each size of the grant lasts at least until its edit, and the next follows without a break.
    sizes = sorted(
        (each for each in ledger.grants.values() if each.name == "edited"), key=lambda each: each.since
    )
    assert [each.hours for each in sizes] == [1000 - each for each in range(len(year.grant_edits) + 1)]
    for edit, (before, after) in zip(year.grant_edits, itertools.pairwise(sizes), strict=True):
        assert edit <= before.end == after.since


def check_users_and_labels(year, ledger, gaps, users):
    """In a gap, a pod may have been relabelled at any time. Without a policy, no label is kept."""

    def bounds(inside, span, chosen):
        every = [
            each
            for each in year.lives
            if each.namespace == inside and each.start < span[1] and each.end > span[0]
        ]
        least = integral(filter(chosen, every), list(outside(*span, gaps + year.no_policy[inside])))
        return least, least + integral(every, merged_gaps(gaps, *span))

    for span in local_days(year, UTC):
        found = defaultdict(int)
        for account, held in divided(ledger, span):
            assert not held.estimated
            if not account.repeat:
                found[account.namespace, account.label(USER), account.label("project")] += held.part_seconds
        for user, project in itertools.product(USERS, PROJECTS):
            least, most = bounds(
                "dev", span, lambda each, own=(user, project): (each.user, each.project) == own
            )
            assert least * PARTS <= found["dev", user, project] <= most * PARTS, (span, user, project)
        for project in PROJECTS:
            least, most = bounds("prod", span, lambda each, own=project: each.project == own)
            assert least * PARTS <= found["prod", None, project or "shared"] <= most * PARTS, (span, project)
    for span, user in itertools.product(local_days(year, KATHMANDU), USERS):
        least, most = bounds("dev", span, lambda each, own=user: each.user == own)
        assert least <= users.spent("paris", user, *span) * 3600 <= most, (span, user)
    assert all(users.spent("paris", user, 0, year.end) > 100 for user in USERS)


def check_the_reports(year, ledger, tenants):
    def rows(source, span, *by, inside=None):
        report = hours_report(source, Question(*span, UTC, year.end, by, inside))
        assert sum(each["gpuHours"] for each in report["rows"]) == pytest.approx(report["total"]["gpuHours"])
        return report["total"]["gpuHours"], [
            (row["user"], row["labels"], row["gpuHours"]) for row in report["rows"]
        ]

    months = [period_at("Month", UTC, year.start + each * 30 * DAY) for each in range(12)]
    odd = [(start + 1234567, end - 54321) for start, end in months]  # these cut through totals
    for span in months + odd:
        groupings = (["namespace"], ["user"], ["label:project"], ["model", "user", "label:project"])
        assert len({rows(ledger, span, *by)[0] for by in groupings}) == 1
    for span in months:
        by = ("user", "label:project")
        assert rows(tenants, span, *by, inside="dev") == rows(ledger, span, *by, inside="dev")
    # Every node and pool has been there all year, and every restart has found them again.
    fleet = hours_report(ledger, Question(months[1].start, months[-1].end, UTC, year.end))["fleet"]
    assert fleet["gpuHours"] == pytest.approx(
        FLEET_GPUS * (months[-1].end - months[1].start) / 3600, abs=1e-5
    )


@pytest.mark.parametrize(("seed", "is_folded"), [(1, False), (2, True)])
def test_a_years_ledger_equals_the_integral_of_the_lives_outside_its_gaps(seed, is_folded, monkeypatch):
    monkeypatch.setattr(writer, "CHECK_INTERVAL", DAY)
    monkeypatch.setattr(watch, "random", random.Random(seed))
    if is_folded:  # as in a cluster with a thousand times the pods
        monkeypatch.setattr(book, "_EXACT_CHANGES", 8)
        monkeypatch.setattr(book, "_EXACT_DETAILS", 8)
        monkeypatch.setattr(book, "_MOST_TOTALS", 60)
    with metered_cluster("2027-01-10T00:00:00Z") as cluster:
        year = Year(cluster, seed)
        year.run()
        ledger, pages, tenants = cluster.ledger(), cluster.pages(), cluster.ledger("dev")
        last_team, users = cluster.ledger("lent"), year.leader.leader.hours.users
    gaps = unmetered(ledger, Question(year.start, year.end, UTC, year.end, namespace="dev"))
    # It cannot pass by calling everything a gap.
    assert 0 < sum(end - start for start, end in gaps) <= year.longest_outage + 15 * len(year.faults)
    assert len(pages) >= 13 and ledger.through >= year.end - 2

    for inside, model in sorted({(each.namespace, each.model) for each in year.lives}):
        lives = [each for each in year.lives if (each.namespace, each.model) == (inside, model)]
        days = [*local_days(year, UTC), *(local_days(year, PARIS) if inside == "dev" else ())]
        for since, until in days if is_folded else outside(year.start, year.end, gaps):
            during = [each for each in lives if each.start < until and each.end > since]
            least = integral(during, list(outside(since, until, gaps)))
            most = integral(during, [(since, until)])
            found = gpu_seconds(ledger, since, until, namespace=inside, model=model, repeat=False)
            assert least <= found <= most, (inside, since, until)
        for gap in () if is_folded else gaps:
            throughout = [each for each in lives if each.start < gap[0] and each.end > gap[1] + 1]
            found = gpu_seconds(ledger, *gap, namespace=inside, model=model, repeat=False)
            assert integral(throughout, [gap]) <= found <= integral(lives, [gap]), (inside, gap)
    check_the_odd_histories(year, ledger, gaps, last_team)
    check_users_and_labels(year, ledger, gaps, users)
    check_the_reports(year, ledger, tenants)
    assert gpu_seconds(tenants) == gpu_seconds(ledger, namespace="dev") > 0

    for month, zone in itertools.product(range(2, 12), (PARIS, ZoneInfo("Pacific/Auckland"))):
        span = (int(datetime(2027, month + step, 1, tzinfo=zone).timestamp()) for step in (0, 1))
        total = hours_report(ledger, Question(*span, zone, year.end))["total"]
        assert total["gpuHours"] > 0 == total["estimatedGPUHours"]
