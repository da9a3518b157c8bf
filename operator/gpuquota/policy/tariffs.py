"""What the meter needs to know of a policy. One that has never been valid is metered plainly."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from gpuquota.budget.desired_quota import Rendered
from gpuquota.fleet.inventory import Inventory
from gpuquota.ledger.meter import Tariff
from gpuquota.ledger.page import GrantRecord, HoursTerms
from gpuquota.ledger.stored_series import LATEST
from gpuquota.model.labels import NO_VALUE
from gpuquota.model.records import Document
from gpuquota.policy.notes import is_charged
from gpuquota.schedule.grants import Grants, applicable


def tariff_of(policy: str, rendered: Rendered | None, inventory: Inventory) -> Tariff:
    if rendered is None:
        return Tariff(policy)
    spec = rendered.spec
    rules = [rule for rule in spec.resources or () if is_charged(rule, inventory)]
    return Tariff(
        policy,
        rendered.selector,
        {rule.name: rule.weight for rule in rules if rule.name},
        {rule.device_class: rule.weight for rule in rules if rule.device_class},
        tuple(spec.models or ()),
        spec.model_label,
        spec.per_user.label if spec.per_user else None,
        dict.fromkeys(spec.report_labels or (), NO_VALUE),
    )


def in_namespace(
    tariffs: Sequence[Tariff], labels: Mapping[str, str], read: Collection[str]
) -> Sequence[Tariff]:
    """Each keeps the labels that any of them names, since a report bills a pod under only one of its policies.

    `labels` are the namespace's. A key counts once it is among those for which the pods have been `read`.
    """
    users = (each.user_label for each in sorted(tariffs, key=lambda each: each.policy))
    first = next(filter(None, users), None)
    kept = {key: labels.get(key, NO_VALUE) for each in tariffs for key in each.labels if key in read}
    if not first and not any(each.labels for each in tariffs):
        return tariffs
    return [
        replace(each, user_label=key if (key := each.user_label or first) in read else None, labels=kept)
        for each in tariffs
    ]


def hours_terms(rendered: Rendered | None) -> HoursTerms | None:
    if rendered is None or (hours := rendered.spec.gpu_hours) is None:
        return None
    is_shared = rendered.spec.shared_gpus is not None
    return HoursTerms(hours.limit, hours.period, hours.time_zone or "UTC", is_shared)


def user_terms(rendered: Rendered | None) -> HoursTerms | None:
    hours = rendered.spec.per_user.gpu_hours if rendered and rendered.spec.per_user else None
    return HoursTerms(hours.limit, hours.period, hours.time_zone or "UTC", True) if hours else None


def grant_records(
    grants: Iterable[Document], rendered: Rendered, namespaces: Collection[str]
) -> Iterator[tuple[str, GrantRecord]]:
    """The policy's grants of hours, with their uids. One for a model or namespace that it lacks adds nothing."""
    for meta, spec in Grants(grants).of(rendered.name, namespaces):
        if spec.gpu_hours and applicable(spec, rendered.spec):
            start = max(spec.start or 0, int(meta.created or 0))
            span = (min(moment, LATEST) for moment in (start, spec.until))
            yield meta.uid, GrantRecord(spec.policy, meta.name, spec.namespace, spec.gpu_hours, *span)
