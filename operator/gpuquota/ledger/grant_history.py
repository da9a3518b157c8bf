"""The ledger's record of each grant of hours. What a grant has paid for stays paid, whatever becomes of it.

A record's key is the grant's uid. An edit that gives less ends the record, which is kept as `uid/since`, and
begins another. All the records of a grant draw on the same hours.
"""

from collections.abc import Mapping

from gpuquota.ledger.page import GrantRecord

GrantRecords = Mapping[str, GrantRecord]


def grant_uid(key: str) -> str:
    return key.partition("/")[0]


def restored(known: GrantRecords, existing: GrantRecords) -> dict[str, str]:
    """One that comes back from a backup has a new uid, and must not give its hours again. Gives the old for the new."""
    alike = {
        each._replace(since=0, deleted=None): key for key, each in known.items() if key == grant_uid(key)
    }
    found = ((uid, alike.get(each._replace(since=0))) for uid, each in existing.items() if uid not in known)
    return {uid: earlier for uid, earlier in found if earlier}


def changed_records(known: GrantRecords, existing: GrantRecords, now: int) -> dict[str, GrantRecord]:
    """`existing` are the grants that apply, by uid. Until now, the quotas followed the known ones."""
    records = {key: _ended(each, now) for key, each in known.items() if key not in existing}
    for uid, grant in existing.items():
        records |= _edited(uid, known[uid], grant, now) if uid in known else {uid: grant}
    return {key: each for key, each in records.items() if known.get(key) != each}


def _ended(grant: GrantRecord, now: int) -> GrantRecord:
    return grant._replace(deleted=now) if now < grant.end else grant


def _edited(uid: str, old: GrantRecord, new: GrantRecord, now: int) -> dict[str, GrantRecord]:
    from_now = new._replace(since=max(new.since, now))
    if now <= old.since:
        return {uid: from_now}
    if new.until <= now:
        return {uid: _ended(old, now)}
    is_for_the_same = (new.policy, new.namespace) == (old.policy, old.namespace)
    if is_for_the_same and new.hours >= old.hours and new.since <= now:
        return {uid: new._replace(since=old.since)}
    return {f"{uid}/{old.since}": _ended(old, now), uid: from_now}
