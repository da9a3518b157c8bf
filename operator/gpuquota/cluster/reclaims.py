"""GPUReclaims: where they are served, and how they are read."""

from typing import cast

from pydantic import ValidationError

from gpuquota.api.reclaim import ReclaimSpec, ReclaimStatus
from gpuquota.cluster.kinds import Kind
from gpuquota.cluster.parse.fields import Raw, section
from gpuquota.model.errors import InputError
from gpuquota.model.meta import Meta
from gpuquota.model.names import GROUP
from gpuquota.model.snapshot import Record
from gpuquota.reclaim.records import Reclaim


def parse_reclaim(meta: Meta, raw: Raw) -> Reclaim:
    try:
        spec = ReclaimSpec.model_validate(section(raw, "spec"))
        return Reclaim(meta, spec, ReclaimStatus.model_validate(section(raw, "status")))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


RECLAIM = Kind(
    "GPUReclaim",
    "gpureclaims",
    GROUP,
    "",
    lambda meta, raw: cast(Record, parse_reclaim(meta, raw)),  # no snapshot holds it
    namespaced=True,
    versions=("v1alpha1",),
    optional=True,
    add_on=True,
)
