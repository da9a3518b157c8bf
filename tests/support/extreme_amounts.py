"""Policies and grants with extreme values that the CRDs accept, and what must be found wherever they are stored."""

from dataclasses import dataclass
from fractions import Fraction
from math import log10

from gpuquota.api.fields import MOST_GPUS, MOST_HOURS
from gpuquota.api.grant import parse_grant
from gpuquota.api.policy import parse_spec
from gpuquota.api.status import PolicyStatus
from gpuquota.budget.annotations import stored_rules
from gpuquota.cluster import kinds
from gpuquota.hours.report import stored_hours
from gpuquota.ledger.page import Page
from gpuquota.ledger.series import PARTS
from gpuquota.ledger.stored import PageReader
from gpuquota.sandbox.objects import GPU, grant, policy
from gpuquota.trial.records import is_lost, stored_trial
from tests.support.snapshots import snapshot

HELD = 3  # GPUs, by the one pod of each case
_ZONES = ("UTC", "Pacific/Kiritimati", "Asia/Kathmandu", "America/Argentina/ComodRivadavia")
_ENDS = ("9999-12-31T23:59:59Z", "9999-12-31T23:59:59-23:59", "2106-02-07T06:28:16.999999999Z")


def amount(chance, most):
    """Above 0, in any spelling, and as likely to be tiny as huge."""
    size = 10 ** chance.uniform(-9, log10(most))
    below = chance.randint(1, 999_999_999)
    spellings = (size, int(size) + 1, f"{size:.9f}", f"{int(min(size, 1e8) * 1000) + 1}m")
    edges = (1e-9, 1.0000000000000003e-09, ".000000001", "1/999999999", most, 0.1 + 0.2, "0.142857143")
    return chance.choice(
        [*spellings, f"{min(int(size * below) + 1, 10**12 - 1)}/{below}", chance.choice(edges)]
    )


@dataclass
class Case:
    namespace: str
    policy: dict
    grant: dict

    @classmethod
    def at_random(cls, chance, namespace):
        name = f"{namespace}-".ljust(63, "x")
        hours = {
            "limit": amount(chance, MOST_HOURS),
            "period": chance.choice(["Day", "Week", "Month", "Quarter", "Year", "Once"]),
            "timeZone": chance.choice(_ZONES),
        }
        spec = {
            chance.choice(["gpus", "sharedGPUs"]): amount(chance, MOST_GPUS),
            "gpuHours": hours,
            "resources": [{"name": GPU, "weight": amount(chance, 100)}],
            "models": [{"name": "any", "match": ["*"], "rate": amount(chance, MOST_GPUS)}],
        }
        more = grant(name, name, 0, gpuHours=amount(chance, MOST_HOURS))
        more["spec"] |= {"from": "0001-01-01T00:00:00Z", "until": chance.choice(_ENDS)}
        return cls(namespace, policy(name, namespace, enforcement="Warn", **spec), more)

    @property
    def name(self):
        return self.policy["metadata"]["name"]

    def check(self, quota, status, ledger, statement):
        """Takes what is stored while the pod runs."""
        spec, more = parse_spec(self.policy["spec"]), parse_grant(self.grant["spec"])
        assert (parse_spec(spec.as_json()), parse_grant(more.as_json())) == (spec, more)
        held, rate, limit = HELD * spec.resources[0].weight, spec.models[0].rate, spec.gpu_hours.limit

        ledger, statement = read_page(ledger), statement and read_page(statement)
        for page in (ledger, statement or Page(0, 0, 0)):
            own = {key: each for key, each in page.accounts.items() if key.policy == self.name}
            assert [(key.rate, each.level(page.through)) for key, each in own.items()] == [
                (rate, parts) for parts in [round(held * PARTS)] if parts
            ]
            if own or page is ledger:
                assert page.terms(self.name, page.through).limit == limit
                assert [each.hours for each in page.grants.values() if each.policy == self.name] == [
                    more.gpu_hours
                ]

        (quota,) = snapshot(quota).quotas
        rules, hours, trial = stored_rules(quota), stored_hours(quota), stored_trial(quota)
        assert rules.budget.weights.cost({f"requests.{GPU}": HELD}).gpus == held
        if not rules.hours_spent:
            unit = Fraction(1, 10**6 if rules.team else min(rules.budget.weights.units))
            assert abs(rules.ceiling.gpus - spec.ceiling) < unit
        assert hours and _is_close(hours.limit, limit) and _is_close(hours.granted, more.gpu_hours)
        assert trial and not is_lost(trial) and Fraction(trial.peak) == held

        status = PolicyStatus.model_validate(status)
        assert [Fraction(each.peak) for each in status.trial.namespaces] == [held]
        assert status.trial.unknown_namespaces is None
        assert status.trial.affected_namespaces == 1 or held <= spec.ceiling
        assert status.gpu_hours


def read_page(stored):
    reader = PageReader()
    page = reader.read(kinds.LEDGER.parse(stored))
    assert reader.problems == []
    return page


def _is_close(shown, exact):
    """A quota shows hours to six decimals. No budget is worked out from them."""
    return abs(shown - exact) <= Fraction(1, 10**6) + exact / 10**15
