"""A quota whose keys are lifted in spec.hard, and how it is read back.

Kubernetes' recount copies spec.hard over status.hard. So a key that must stay lifted with the operator dead is
lifted in the spec, and an annotation keeps its limit. Inside gpuquota the key has that limit.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

from gpuquota.model.meta import Json
from gpuquota.model.names import LIFTED, LIFTED_ANNOTATION, LIFTED_CAPS_ANNOTATION
from gpuquota.model.records import Quota

_LIMIT = re.compile(r"([^=]+)=([0-9]{1,19})")


def lifting(hard: Mapping[str, object], keys: Collection[str], caps: Collection[str]) -> tuple[Json, Json]:
    """For a merge patch: spec.hard, and the annotations. The guards hold those of the keys that are `caps`."""
    notes = {LIFTED_ANNOTATION: keys, LIFTED_CAPS_ANNOTATION: caps}
    return {key: str(LIFTED if key in keys else limit) for key, limit in hard.items()}, {
        name: limits_text({key: hard[key] for key in sorted(each)}) or None for name, each in notes.items()
    }


def unlifted(stored: Quota) -> Quota:
    """A quota that someone has edited is left as it is, and so gets repaired."""
    limits = parse_limits(stored.annotations.get(LIFTED_ANNOTATION, ""))
    if not limits or any(stored.hard.get(key) != LIFTED for key in limits):
        return stored
    annotations = {
        name: text
        for name, text in stored.annotations.items()
        if name not in (LIFTED_ANNOTATION, LIFTED_CAPS_ANNOTATION)
    }
    return replace(stored, hard={**stored.hard, **limits}, annotations=annotations, lifted=frozenset(limits))


def limits_text(limits: Mapping[str, object]) -> str:
    return ",".join(f"{key}={limit}" for key, limit in limits.items())


@lru_cache(maxsize=1024)
def parse_limits(text: str) -> Mapping[str, Fraction]:
    terms = [_LIMIT.fullmatch(term) for term in text.split(",")]
    return {term[1]: Fraction(term[2]) for term in terms if term} if all(terms) else {}
