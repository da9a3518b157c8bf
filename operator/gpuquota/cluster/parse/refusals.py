"""Events that may tell of a refusal. A cluster has many others, and they are dropped."""

from gpuquota.budget.refusals import parse_refusal
from gpuquota.cluster.parse.core import parse_event
from gpuquota.cluster.parse.fields import Raw
from gpuquota.model.meta import Meta
from gpuquota.model.records import Event


def parse_refusal_event(meta: Meta, raw: Raw) -> Event | None:
    """Each controller has a reason of its own, so it goes by the message. Others' refusals end a wait."""
    message = str(raw.get("message") or "")
    event = parse_event(meta, raw) if "forbidden" in message or parse_refusal(message) else None
    return event if event and event.about.name else None
