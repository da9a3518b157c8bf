"""The refusal of guards/cel/user_guard.cel, read back from an error or an Event."""

import re
from typing import NamedTuple

_REFUSAL = re.compile(
    r"exceeded quota: GPU limit for (?P<who>user \S{1,63}|pods without the label \S{1,317}) "
    r"in policy (?P<policy>\S{1,63}): (?:your (?P<hours>[^\n]{1,200}?)\. Without hours you|you) may hold"
)


class UserRefusal(NamedTuple):
    policy: str
    who: str  # as UserRules.describe has it
    hours: str | None  # that they are spent, and when they come back


def parse_user_refusal(message: str) -> UserRefusal | None:
    match = _REFUSAL.search(message)
    return UserRefusal(match["policy"], match["who"], match["hours"]) if match else None
