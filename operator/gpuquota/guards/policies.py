"""The guards: ValidatingAdmissionPolicies, which the API server runs itself.

The API server converts the object anew for a policy's match conditions, validations, messages and
audit annotations, and works out every message even when nothing is refused. So a match condition
sifts the requests, and one that plainly passes pays for one conversion and one short expression.
"""

from gpuquota.guards.admission import (
    ALTERNATIVES,
    CLAIM_REQUESTS,
    CONTAINERS,
    annotation,
    guard,
    named,
    on,
    policy_of,
    refuse_unless,
)
from gpuquota.guards.overdraft import Overdraft, count
from gpuquota.model import names
from gpuquota.model.devices import MOST_DEVICES_IN_A_CLAIM
from gpuquota.model.meta import Json

_MANAGED = {"matchExpressions": [{"key": names.POLICY_LABEL, "operator": "Exists"}]}
_IS_CHARGE = "(request.userInfo.username == 'system:apiserver' || request.dryRun)"
_MOST_EARLY_LOOKUPS = 1500  # of a key in a container; more could pass the API server's CEL cost limit


def _may(verb: str, subresource: str = "") -> str:
    """Whether the user has this right on quotas in every namespace, as no namespace's admin has."""
    inside = f".subresource('{subresource}')" if subresource else ""
    return f"authorizer.group('').resource('resourcequotas'){inside}.check('{verb}').allowed()"


def budget_guard() -> list[Json]:
    """Quota admission records each charge in the quota's status, so a rule there sees every charge."""
    overdraft = Overdraft("oldObject", count("oldObject.?status.?used"), count("object.?status.?used"))
    # Recounts pass, or use above a lowered budget could never be recorded.
    may_recount = _may("update", "status")
    spec = {
        "matchConditions": named(
            overBudgetOrForged=f"{_IS_CHARGE} ? {overdraft.is_possible} : !{may_recount}"
        ),
        "variables": overdraft.variables,
        "validations": [
            refuse_unless(f"!{_IS_CHARGE} || {overdraft.is_absent}", overdraft.message),
            refuse_unless(
                _IS_CHARGE,
                f"'only Kubernetes may write the status of a quota of policy ' + {policy_of('oldObject')}",
            ),
        ],
    }
    return guard(
        names.BUDGET_GUARD, [on("", "resourcequotas/status", "UPDATE")], spec, objectSelector=_MANAGED
    )


def _lacks_key(key: str, must_have_one: str) -> str:
    """A key counts once it is in both spec and status."""
    in_spec, in_status = (f"dyn(params).?{part}.?hard[?({key})].hasValue()" for part in ("spec", "status"))
    return f"({in_spec} ? !{in_status} : {must_have_one})"


def _class_lacks_key(name: str) -> str:
    free = f"dyn(params).metadata.?annotations[?'{names.FREE_CLASSES_ANNOTATION}']"
    return _lacks_key(
        f"{name} + '{names.CLASS_KEY_SUFFIX}'", f"{free}.hasValue() && !({name} in {free}.value().split(','))"
    )


def _name_guard(
    name: str, rule: Json, *, suspect: str, parts: str, offends: str, subject: str, advice: str, asked: str
) -> list[Json]:
    """Refuses a name without a key, and a request that plainly cannot fit the budget.

    The second does not enforce the budget; the budget guard does. But by the time that one refuses,
    Kubernetes has charged the namespace's other quotas, and they stay charged until the next recount.

    `suspect` holds for every request that might be refused. `offends` tests one of `parts`, called `p`.
    `asked` is at most what the request adds to the key `term[0]`.
    """
    used, hard = count("dyn(params).?status.?used"), "dyn(params).?status.?hard"
    overdraft = Overdraft("params", used, f"{used} + {asked}")
    keys = f"{hard}.orValue({{}}).map(key, [key])"
    weighable = f"""!dyn(params).?spec.?scopeSelector.hasValue()
        && size({parts}) * size({keys}) <= {_MOST_EARLY_LOOKUPS} && {keys}.exists(term, {asked} > 0)"""
    # Kubernetes' own refusal comes before any charge, and is the one that people know.
    key_is_full = f"{keys}.exists(term, {asked} > 0 && {overdraft.after} > {count(hard)})"
    no_key = f"""string([{parts}.filter(p, {offends})[0]].map(p, {subject})[0])
        + ' has no key in the GPU quota of policy ' + {policy_of("params")}
        + ' yet, so it cannot be counted. {advice}'"""
    spec = {
        "paramKind": {"apiVersion": "v1", "kind": "ResourceQuota"},
        "matchConditions": named(mayLackAKeyOrRoom=suspect),
        "variables": [*named(weighable=weighable), *overdraft.variables],
        "validations": [
            refuse_unless(f"!{parts}.exists(p, {offends})", no_key),
            refuse_unless(
                f"!variables.weighable || {overdraft.is_absent} || {key_is_full}",
                f"!variables.weighable ? '' : {overdraft.message}",
            ),
        ],
    }
    return guard(name, [rule], spec, {"paramRef": {"parameterNotFoundAction": "Allow", "selector": _MANAGED}})


def name_guard() -> list[Json]:
    """Refuses a GPU name in the seconds between a node offering it and its key arriving."""
    governed = f"""name.matches({annotation("params", names.GOVERNS_ANNOTATION, "^$")})
        && !name.matches({annotation("params", names.IGNORES_ANNOTATION, "^$")})"""
    key = f"'{names.RESOURCE_KEY_PREFIX}' + name"
    class_name = f"name.substring({len(names.CLASS_RESOURCE_PREFIX)})"
    uncounted = f"""name.contains('/') && p.resources.requests[name] != '0'
        && (name.startsWith('{names.CLASS_RESOURCE_PREFIX}')
        ? {_class_lacks_key(class_name)} : {_lacks_key(key, governed)})"""
    requests = "p.?resources.?requests.orValue({})"
    key_name = f"term[0].substring({len(names.RESOURCE_KEY_PREFIX)})"
    # Every pod pays for the length of this one, because 1.30 plans an expression anew each time it runs.
    # It takes all the containers to be like the one in hand, which for the largest can only match more.
    alike = f"{count('p.resources.requests', key_name)} * size(object.spec.containers)"
    at_worst = Overdraft("params", "", f"{count('params.status.used')} + {alike}")
    suspect = f"""{CONTAINERS}.exists(p, {requests}.exists(name, name.contains('/')
        && (!params.spec.?hard[?({key})].hasValue() || params.spec.?hard != params.status.?hard
        || size(object.spec.containers) * size(params.spec.hard) * size(params.spec.hard) > {_MOST_EARLY_LOOKUPS}
        || {at_worst.is_possible})))""".replace("dyn(object)", "object")
    return _name_guard(
        names.NAME_GUARD,
        on("", "pods", "CREATE"),
        suspect=suspect,
        parts=CONTAINERS,
        offends=f"{requests}.exists(name, {uncounted})",
        subject=f"{requests}.filter(name, {uncounted})[0]",
        advice="If a node offers it, retry in a few seconds. If not, check its spelling, or list it in the policy.",
        asked=f"dyn(object).spec.containers.map(p, {count('p.?resources.?requests', key_name)}).sum()",
    )


def claim_guard() -> list[Json]:
    """The name guard for claims. A scoped quota never counts a claim, so it has nothing to wait for."""
    uncounted = _class_lacks_key("a.deviceClassName")
    return _name_guard(
        names.CLAIM_GUARD,
        on("resource.k8s.io", "resourceclaims", "CREATE"),
        suspect="!dyn(params).?spec.?scopeSelector.hasValue()",
        parts=CLAIM_REQUESTS,
        offends=f"{ALTERNATIVES}.exists(a, {uncounted})",
        subject=f"{ALTERNATIVES}.filter(a, {uncounted})[0].deviceClassName",
        advice="If the DeviceClass exists, retry in a few seconds. If not, check its spelling.",
        asked=f"""{CLAIM_REQUESTS}.map(p, p.?exactly.orValue(p)).map(a,
            a.?deviceClassName.orValue('') + '{names.CLASS_KEY_SUFFIX}' != term[0] ? 0
            : int(a.?count.orValue({MOST_DEVICES_IN_A_CLAIM}))).sum()""",
    )


def quota_guard() -> list[Json]:
    """Keeps a namespace's own admins from changing a managed quota, or taking its name first."""
    ours = f"""[object, oldObject].exists(q, q != null && {policy_of("q")} != '')
        || (request.operation == 'CREATE' && object.metadata.name.startsWith('{names.QUOTA_PREFIX}'))"""
    message = f"""'quotas named {names.QUOTA_PREFIX}* or labelled {names.POLICY_LABEL} belong to gpuquota.'
        + ' Ask a cluster administrator to change the GPUQuotaPolicy.'"""
    conditions = named(managedAndNotAnAdministrator=f"({ours}) && !{_may('delete')}")
    spec = {"matchConditions": conditions, "validations": [refuse_unless("false", message)]}
    return guard(names.QUOTA_GUARD, [on("", "resourcequotas", "CREATE", "UPDATE", "DELETE")], spec)


def guards() -> list[Json]:
    return [*budget_guard(), *name_guard(), *claim_guard(), *quota_guard()]
