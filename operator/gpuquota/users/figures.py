"""A policy's users, as the guard reads them from a GPUUserLimit: see api/user_limits.py.

Users are words in a few long strings, and not entries of a map, because the API server copies, prunes and
validates each entry of an object at every write.
"""

import re
import string
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fractions import Fraction
from functools import cached_property
from itertools import islice
from typing import Any

from gpuquota.budget.desired_quota import scope_selector
from gpuquota.model import names
from gpuquota.model.meta import Json, format_time, parse_time
from gpuquota.model.share import NOTHING, Share
from gpuquota.users.holdings import UserExcess, UserHoldings
from gpuquota.users.hours import describe_return, describe_terms
from gpuquota.users.rules import UserRules

MOST_BYTES = 700_000  # of users' words, which keeps the object under 1 MiB
MOST_CLAIMS = 250  # in a namespace, and as many templates. The others count once their pod exists
LETTERS = string.digits + string.ascii_letters
_HUGE = 10**15  # units; it fills any limit
_SPENT = re.compile(r" ([^= ]*)=[^, ]+,[^, ]+,([^ ]+)")


def _group(user: str) -> str:
    """CEL has no hash, but it can add up where each character stands in LETTERS."""
    return str(sum(len(LETTERS.partition(letter)[0]) for letter in user) % 64)


class PolicyUsers:
    def __init__(self, rules: UserRules) -> None:
        self.rules, self.holdings = rules, UserHoldings(rules)
        self.spent: dict[str, int] = {}  # the users without hours, and when those come back
        self.over: set[str] = set()
        self.left_out: set[str] = set()  # past MOST_BYTES
        self.size = 0
        self._words: dict[str, dict[str, str]] = defaultdict(dict)  # by group and name
        self._returns: Counter[int] = Counter()

    def excesses(self) -> list[UserExcess]:
        return list(filter(None, (self.holdings.excess(user, self.spent) for user in sorted(self.over))))

    def set_spent(self, user: str, returns_at: int | None) -> bool:
        """Whether the guard's figures change."""
        if user in self.spent:
            self._returns[self.spent.pop(user)] -= 1
        if returns_at is not None:
            self.spent[user] = returns_at
            self._returns[returns_at] += 1
        return self.update([user])

    def update(self, users: Iterable[str]) -> bool:
        """After a change of their holdings. Whether the guard's figures change."""
        changed = [self._update(user) for user in users]
        while self.left_out and self._update(next(iter(self.left_out))):
            changed.append(True)
        return any(changed)

    def _update(self, user: str) -> bool:
        (self.over.add if self.holdings.is_over(user, user in self.spent) else self.over.discard)(user)
        words, word = self._words[_group(user)], self._word(user)
        old = words.get(user, "")
        self.left_out.discard(user)
        if self.size + len(word) - len(old) > MOST_BYTES:
            self.left_out.add(user)
            word = ""
        self.size += len(word) - len(old)
        if word:
            words[user] = word
        else:
            words.pop(user, None)
        return word != old

    def _word(self, user: str) -> str:
        if user not in self.holdings.totals and user not in self.spent:
            return ""
        held = ",".join(map(str, self._amount(self.holdings.totals.get(user, NOTHING))))
        return f" {user}={held}" + (f",{format_time(self.spent[user])}" if user in self.spent else "")

    def _amount(self, gpus: Share) -> list[int | float]:
        units = zip((gpus.compute, gpus.memory), self.rules.weights.units, strict=False)
        amounts = (min(part * unit, Fraction(_HUGE)) for part, unit in units)
        return [each.numerator if each.denominator == 1 else float(each) for each in amounts]

    def _amounts(self, shares: Mapping[str, Share], most: int | None = None) -> Json:
        return {name: self._amount(each) for name, each in islice(shares.items(), most)}

    @cached_property
    def _terms(self) -> Json:
        rules, hours = self.rules, self.rules.spec.gpu_hours
        terms: Json = {
            "label": rules.spec.label,
            "gpu": self._amount(Share.of(1)),
            "weights": self._amounts(rules.shares),
        }
        if rules.spec.gpus is not None:
            terms["limit"] = self._amount(Share.of(rules.spec.gpus))
        if hours:
            terms["limitWhenSpent"] = self._amount(Share.of(rules.limit(True) or 0))
            terms["hours"] = describe_terms(hours)
        return terms | scope_selector(rules.scopes)

    def spec(self, namespace: str) -> Json:
        """All but heldUntil."""
        hours, holdings = self.rules.spec.gpu_hours, self.holdings
        return self._terms | {
            "claimTemplates": self._amounts(holdings.templates.get(namespace, {}), MOST_CLAIMS),
            "claims": self._amounts(holdings.free_claims.get(namespace, {}), MOST_CLAIMS),
            "users": {group: "".join(words.values()) for group, words in self._words.items() if words},
            "returns": {format_time(at): describe_return(hours, at) for at in +self._returns}
            if hours
            else {},
        }

    def metadata(self, namespace: str) -> Json:
        """guards/cel/card_part.cel reads the label and the annotation, as it does a quota's."""
        rules = self.rules
        labels = {names.POLICY_LABEL: rules.policy}
        return {
            "name": rules.policy,
            "namespace": namespace,
            "labels": labels | ({names.ENFORCEMENT_LABEL: names.WARN} if rules.warn_only else {}),
            "annotations": {names.CARD_MEMORY_REPORT: str(rules.card_mebibytes or 1)},
        }


def stored_spent(spec: Mapping[str, Any]) -> dict[str, int]:
    """The users whose hours a stored object has as spent, and when those come back."""
    users, spent = spec.get("users"), {}
    for text in users.values() if isinstance(users, dict) else ():
        for user, moment in _SPENT.findall(str(text)):
            with suppress(ValueError):
                spent[user] = int(parse_time(moment) or 0)
    return spent
