"""However a grant of hours is edited, what it has paid for stays paid, and it never pays twice."""

from fractions import Fraction
from random import Random

from gpuquota.api.fields import GpuHours
from gpuquota.hours.balance import HoursGrant, balance, opening
from gpuquota.ledger.grant_history import changed_records, grant_uid
from gpuquota.ledger.page import GrantRecord

HOUR, DAY = 3600, 86400
NONE_OF_ITS_OWN = GpuHours.model_validate({"limit": 0, "period": "Day"})


def overspent(records, now):
    """By the namespace dev, which has held one GPU all along."""

    def spent(since, until):
        return Fraction(max(min(until, now) - since, 0), HOUR)

    grants = [
        HoursGrant(grant_uid(key), each.namespace, each.hours, each.since, each.end)
        for key, each in records.items()
        if each.namespace != "prod"
    ]
    opened = opening([(0, NONE_OF_ITS_OWN)], grants, spent, now)
    report = balance(NONE_OF_ITS_OWN, opened, spent, Fraction(0), now)[0]
    return max(report.spent - report.allowed, 0)


def test_no_edit_makes_a_debt_and_no_edits_give_more_than_the_largest_size():
    chance, splits = Random(21), 0
    for _ in range(200):
        records, now, largest = {}, 1, 0
        for _ in range(6):
            since = max(now + chance.randint(-2 * DAY, DAY // 2), 1)
            inside, hours = chance.choice([None, "dev", "prod"]), Fraction(chance.randint(1, 60))
            grant = GrantRecord("p", "g", inside, hours, since, since + chance.randint(1, 3 * DAY))
            existing = {"uid": grant} if chance.random() < 0.8 else {}
            before, largest = overspent(records, now), max(largest, hours)
            records |= changed_records(records, existing, now)
            assert Fraction(now, HOUR) - largest <= overspent(records, now) <= before
            assert changed_records(records, existing, now + 1) == {}
            now += chance.randint(2, DAY)
        splits += len(records) > 1
    assert splits > 100
