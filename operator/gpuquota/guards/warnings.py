"""A guard's twin for quotas whose policy only warns: the same rules and words, and it refuses nothing."""

import re
from copy import deepcopy

from gpuquota.budget.warn_only import warn_annotation
from gpuquota.guards.admission import one_line
from gpuquota.guards.programs import statements
from gpuquota.model import names
from gpuquota.model.meta import Json

WARNING_PREFIX = f"{names.QUOTA_PREFIX}warn-"

_ANNOTATION = re.compile(
    rf"(?<!labels\[)(?<!labels\[\?)'({re.escape(names.GROUP)}/[\w.-]+)'(?! in [\w.?()]*labels)"
)
_KEY_LIMIT = re.compile(
    re.escape(one_line("variables.quota."))
    + r"(?:status\.hard\[|spec\.\?hard\[\?)([\w.?()]+)\](?:\.orValue\('0'\))?"
)
_WOULD_BE_LIMIT = one_line(r"variables.warnLimits.filter(pair, pair[0] == \1)[0][1]")
_INTRODUCTION = (
    f"'admitted only because policy ' + params.metadata.labels['{names.POLICY_LABEL}']"
    " + ' has enforcement: Warn. It would be refused with: ' + "
)


def warning_guard(guard: list[Json]) -> list[Json]:
    """`guard` is a policy and its binding, with each managed quota as the parameter."""
    policy, binding = deepcopy(guard)
    original, spec, added = policy["metadata"]["name"], policy["spec"], statements("warning")
    name = WARNING_PREFIX + original.removeprefix(names.QUOTA_PREFIX)
    for each in (*spec["matchConditions"], *spec["variables"]):
        moved = _ANNOTATION.sub(lambda match: f"'{warn_annotation(match[1])}'", each["expression"])
        each["expression"] = _KEY_LIMIT.sub(_WOULD_BE_LIMIT, moved)
    spec["variables"][:0] = added["let"]
    if original == names.NAME_GUARD:
        spec["matchConditions"] = added["match"]
    for validation in spec["validations"]:
        validation["messageExpression"] = _INTRODUCTION + validation["messageExpression"]
    spec["failurePolicy"] = "Ignore"
    policy["metadata"]["name"] = binding["metadata"]["name"] = binding["spec"]["policyName"] = name
    binding["spec"]["validationActions"] = ["Warn", "Audit"]
    for requirement in binding["spec"]["paramRef"]["selector"]["matchExpressions"]:
        if requirement["key"] == names.ENFORCEMENT_LABEL:
            requirement["operator"] = "In"
    return [policy, binding]
