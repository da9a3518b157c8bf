"""A policy has one quota in a namespace, and one or two more for each capped model. Each is a part.

A part is named as its quota is, less the prefix: research, research.model.h100, research.claims.h100.
"""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

# A scoped quota never counts a claim, so a model's pods and its claims need a quota each.
PartKind = Literal["model", "claims"]

_MODEL_PART = re.compile(r"(.+)\.(model|claims)\.([^.]+)")


class ModelPart(NamedTuple):
    policy: str
    counts: PartKind
    model: str

    def __str__(self) -> str:
        return ".".join(self)

    @property
    def other(self) -> "ModelPart":
        """The model's claims for its pods, and the reverse."""
        return self._replace(counts="claims" if self.counts == "model" else "model")


@lru_cache(maxsize=1024)
def model_part(part: str) -> ModelPart | None:
    """None for a policy's main part."""
    match = _MODEL_PART.fullmatch(part)
    return ModelPart(match[1], "claims" if match[2] == "claims" else "model", match[3]) if match else None
