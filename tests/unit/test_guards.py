"""The shipped CEL decides as budget.admit() does, and says so in words that read back."""

from copy import deepcopy
from dataclasses import replace
from fractions import Fraction
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuquota.budget.admission import admit, room
from gpuquota.budget.annotations import TeamBudgetHint, quota_at, stored_rules
from gpuquota.budget.charges import Charge
from gpuquota.budget.lifted import lifting
from gpuquota.budget.refusals import BudgetRefusal, NameRefusal, TeamState, parse_refusal
from gpuquota.budget.schedule import ALWAYS_IN_FORCE, Basis, Step
from gpuquota.budget.status_limits import caps_among, liftable
from gpuquota.guards.policies import budget_guard, claim_guard, guards, name_guard
from gpuquota.guards.verify import check_guards
from gpuquota.model.meta import format_time
from gpuquota.model.names import UNCOUNTED_REPORT
from gpuquota.model.share import Share
from gpuquota.sandbox.devices import claim, device_class, request, resource_slice, whole_gpus
from gpuquota.sandbox.objects import GPU, container, mig, pod, policy
from tests.support.cel import Guard
from tests.support.fleet import MIXED_FLEET
from tests.support.snapshots import rendered, snapshot

NAMES, CLAIMS, BUDGET = (Guard(each()[0]) for each in (name_guard, claim_guard, budget_guard))
CLASS, SMALL = "gpu.nvidia.com", mig("1g.10gb")
FLEET = (
    *MIXED_FLEET,
    device_class(CLASS, extended_resource="example.com/gpu"),
    device_class("nic.example.com"),
    resource_slice("dra", whole_gpus(8)),
)
NOW = 1_800_000_000
KEYED = [GPU, SMALL, mig("1g.20gb"), mig("3g.40gb"), "example.com/gpu"]
KEYLESS = [
    mig("9g.9gb"),
    "example.com/nic",
    *(f"deviceclass.resource.kubernetes.io/{each}" for each in (CLASS, "new")),
]
SCOPES = [
    {"scopeName": "Terminating", "operator": "Exists"},
    {"scopeName": "NotTerminating", "operator": "Exists"},
    {"scopeName": "BestEffort", "operator": "Exists"},
    {"scopeName": "NotBestEffort", "operator": "Exists"},
    {"scopeName": "CrossNamespacePodAffinity", "operator": "Exists"},
    *({"scopeName": "PriorityClass", "operator": each} for each in ("Exists", "DoesNotExist")),
    *({"scopeName": "PriorityClass", "operator": each, "values": ["high"]} for each in ("In", "NotIn")),
]


def stored(result, used=(), annotations=None):
    """The quota as Kubernetes holds it once it has been synced."""
    quota = result.manifest("a", annotations)
    quota["metadata"]["uid"] = "1"
    hard = quota["spec"]["hard"]
    return quota | {"status": {"hard": dict(hard), "used": dict.fromkeys(hard, "0") | dict(used)}}


def defaulted(manifest):
    """What the API server fills in before the guards see a pod or claim."""
    manifest["metadata"] |= {"name": "x", "creationTimestamp": format_time(NOW)}
    if manifest["kind"] == "Pod":
        everything = manifest["spec"]["containers"] + manifest["spec"].get("initContainers", [])
        for each in everything:
            each["resources"]["requests"] = each["resources"]["limits"]
        sized = any("cpu" in each["resources"]["limits"] for each in everything)
        return manifest | {"status": {"qosClass": "Burstable" if sized else "BestEffort"}}
    for each in manifest["spec"]["devices"]["requests"]:
        for alternative in each.get("firstAvailable") or [each["exactly"]]:
            if alternative.get("allocationMode") != "All":
                alternative.setdefault("count", 1)
    return manifest


def rarely(chance, value):
    return value if chance.random() < 0.2 else {}


def random_quota(chance):
    gpus = Fraction(chance.randint(0, 84), chance.choice([7, 8]))
    spec = {"gpus": str(gpus)} | rarely(chance, {"resources": [{"name": GPU, "max": 2}]})
    spec |= rarely(chance, {"scopeSelector": {"matchExpressions": [chance.choice(SCOPES)]}})
    if chance.random() < 0.1:
        spec = {"resources": [{"name": GPU, "max": 3}], "unlisted": chance.choice(["Allow", "Deny"])}
    result, annotations = rendered(policy("p", "a", **spec), *FLEET), None
    if "gpus" in spec and chance.random() < 0.3:
        allowance = result.budget.weights.in_units(Share.of(gpus * chance.randint(0, 4) / 4))
        team = TeamBudgetHint(
            Fraction(chance.choice([int(gpus), 16])), Fraction(int(gpus)), chance.random() < 0.3
        )
        annotations = result.annotations_for(allowance, team)
    quota = stored(result, {key: str(chance.choice([0, 0, 0, 1, 2])) for key in result.hard}, annotations)
    if "gpus" in spec and chance.random() < 0.4:
        add_random_schedule(chance, quota, gpus)
    for key in result.hard:
        if chance.random() < 0.1:
            quota["status"]["hard"][key] = str(chance.randint(0, result.hard[key] + 1))
        elif chance.random() < 0.02:
            del quota["status"]["hard"][key], quota["status"]["used"][key]
    return quota


def add_random_schedule(chance, quota, most):
    rules = stored_rules(snapshot(quota).quotas[0])
    steps = (
        Step(
            start,
            rules.budget.weights.in_units(Share.of(most * chance.randint(0, 4) / 4)),
            chance.choice([*Basis, *[Basis.FALLBACK] * 3 * bool(rules.team)]),
            (Fraction(chance.choice([4, 16])), Fraction(4)) if rules.team else None,
        )
        for start in sorted(
            chance.sample([ALWAYS_IN_FORCE, NOW - 1, NOW, NOW + 1, NOW + 86400], chance.randint(1, 3))
        )
    )
    quota["metadata"]["annotations"] = replace(rules, schedule=tuple(steps)).as_annotations()


def random_pod(chance):
    def devices():
        names = chance.sample(KEYED, chance.choice([0, 1, 1, 2]))
        names += chance.sample(KEYLESS, chance.random() < 0.05)
        return {name: chance.choice([0, 1, 1, 1, 2, 5]) for name in names}

    def containers(role, count, **fields):
        return [
            container(devices() | rarely(chance, {"cpu": 1}), f"{role}{index}", **fields)
            for index in range(count)
        ]

    init = containers("init", chance.choice([0, 0, 2])) + containers(
        "side", chance.choice([0, 0, 2]), restartPolicy="Always"
    )
    chance.shuffle(init)
    term = {"topologyKey": "zone"} | chance.choice([{}, {"namespaces": ["b"]}, {"namespaceSelector": {}}])
    rules = chance.choice(
        [
            {"requiredDuringSchedulingIgnoredDuringExecution": [term]},
            {"preferredDuringSchedulingIgnoredDuringExecution": [{"podAffinityTerm": term}]},
        ]
    )
    spec = {"containers": containers("main", chance.choice([1, 1, 3])), "initContainers": init}
    spec |= rarely(chance, {"overhead": {name: str(count) for name, count in devices().items()}})
    spec |= rarely(chance, {"activeDeadlineSeconds": 60})
    spec |= rarely(chance, {"priorityClassName": chance.choice(["high", "low"])})
    spec |= rarely(chance, {"affinity": {chance.choice(["podAffinity", "podAntiAffinity"]): rules}})
    return defaulted(pod("a", **spec))


def random_claim(chance):
    def one():
        name = chance.choice([CLASS] * 8 + ["nic.example.com", "new"])
        return request(name, count=chance.choice([1, 1, 2, 4, None]))

    requests = (chance.choice([one(), [one(), one()]]) for _ in range(chance.randint(1, 3)))
    return defaulted(claim("a", "x", *requests))


def decide(quota, manifest):
    seen = snapshot(quota, manifest)
    charges = [
        *(Charge.of_pod(each.meta, each.spec) for each in seen.pods),
        *map(Charge.of_claim, seen.claims),
    ]
    return admit(quota_at(seen.quotas[0], NOW), charges[0]).refusals if charges else ()


def assert_says(message, refusal):
    said = parse_refusal(message)
    if isinstance(refusal, BudgetRefusal):
        figures = {name: getattr(said, name) for name in ("requested", "used", "limit")}
        assert all(
            abs(figure - getattr(refusal, name)) <= Fraction(1, 200) for name, figure in figures.items()
        )
        refusal = replace(refusal, **figures)
    assert said == refusal
    assert ("exceeded quota" in message) == (bool(refusal) and not getattr(refusal, "for_good", False))


@pytest.mark.parametrize(
    ("guard", "make"), [(NAMES, random_pod), (CLAIMS, random_claim)], ids=["pods", "claims"]
)
def test_the_early_refusal_agrees_with_admit(guard, make):
    chance, outcomes = Random(1), set()
    for _ in range(120):
        quota = random_quota(chance)
        for manifest in (make(chance) for _ in range(8)):
            first = next(iter(decide(quota, manifest)), None)
            assert_says(guard.refusal(manifest, params=quota), first)
            outcomes.add((type(first), getattr(first, "team", None)))
    assert len(outcomes) == 4 + len(TeamState)


def lifted_with_uncounted_use(chance):
    quota = random_quota(chance)
    quota["spec"].pop("scopeSelector", None)
    quota["status"] = {"hard": dict(quota["spec"]["hard"]), "used": dict.fromkeys(quota["spec"]["hard"], "0")}
    annotations, read = quota["metadata"]["annotations"], snapshot(quota).quotas[0]
    annotations.pop("gpuquota.dev/aliases", None)
    keys = liftable(read, read.hard)
    caps = caps_among(read, keys)
    hard, notes = lifting(quota["spec"]["hard"], keys, caps)
    quota["spec"]["hard"] = quota["status"]["hard"] = hard
    annotations |= {name: text for name, text in notes.items() if text}
    quota["status"]["used"][chance.choice(sorted(hard))] = str(chance.randint(0, 2))
    if (others := sorted(keys - caps)) and chance.random() < 0.5:
        annotations[UNCOUNTED_REPORT] = f"{chance.choice(others)}={chance.randint(1, 3)}"
    return quota


def test_both_guards_hold_lifted_keys_and_add_uncounted_use_as_room_does():
    chance, outcomes = Random(2), set()
    for quota in (lifted_with_uncounted_use(chance) for _ in range(80)):
        read = snapshot(quota).quotas[0]
        for key, more in room(quota_at(read, NOW)).items():
            for count in filter(None, (more, more + 1)) if key in read.lifted and "requests." in key else ():
                asking = defaulted(pod("a", {key.removeprefix("requests."): count}))
                first = next(iter(decide(quota, asking)), None)
                assert bool(first) == (count > more)
                assert_says(NAMES.refusal(asking, params=quota), first)
                assert_says(
                    BUDGET.refusal(charged(quota, key, count), old=quota, user="system:apiserver"), first
                )
                outcomes.add((type(first), bool(read.reports)))
    assert len(outcomes) == 6


def charged(quota, key, count):
    after = deepcopy(quota)
    after["metadata"]["managedFields"] = [{"time": format_time(NOW)}, {"time": format_time(NOW - 60)}, {}]
    after["status"]["used"][key] = str(int(quota["status"]["used"][key]) + count)
    return after


@settings(max_examples=60)
@given(st.randoms(use_true_random=False))
def test_the_budget_guard_and_room_agree_with_admit(chance):
    quota = random_quota(chance)
    quota["spec"].pop("scopeSelector", None)
    quota["metadata"]["annotations"].pop("gpuquota.dev/aliases", None)  # only the name guards read it
    for key, more in room(quota_at(snapshot(quota).quotas[0], NOW)).items():
        if not key.startswith("requests.") or quota["status"]["hard"][key] != quota["spec"]["hard"][key]:
            continue
        for count in filter(None, (more, more + 1)):
            refusals = decide(quota, defaulted(pod("a", {key.removeprefix("requests."): count})))
            assert bool(refusals) == (count > more)
            message = BUDGET.refusal(charged(quota, key, count), old=quota, user="system:apiserver")
            assert_says(message, next((each for each in refusals if isinstance(each, BudgetRefusal)), None))


def test_a_new_bound_is_only_another_line():
    quota = stored(rendered(policy("p", "a", gpus=8), *FLEET))
    quota["metadata"]["annotations"]["gpuquota.dev/budgets"] += f"\npartitions 3 1 requests.{SMALL}=1"
    four = defaulted(pod("a", {SMALL: 4}))

    assert decide(quota, four) == (BudgetRefusal("p", 4, 0, 3, "partitions", False),)
    assert_says(NAMES.refusal(four, params=quota), decide(quota, four)[0])
    assert room(snapshot(quota).quotas[0])[f"requests.{SMALL}"] == 3


def test_a_new_class_needs_a_key_under_its_implicit_name_too():
    quota, name = stored(rendered(policy("p", "a", gpus=8), *FLEET)), "deviceclass.resource.kubernetes.io/new"
    assert decide(quota, defaulted(pod("a", {name: 1}))) == (NameRefusal("p", name),)


def test_only_kubernetes_may_recount():
    quota = stored(rendered(policy("p", "a", gpus=1), *FLEET))
    over = charged(quota, f"requests.{GPU}", 5)
    assert BUDGET.refusal(over, old=quota, allowed=["update"]) == ""
    assert "only Kubernetes may write the status" in BUDGET.refusal(quota, old=over)


@pytest.mark.parametrize("index", range(len(guards())))
def test_every_guard_and_its_wording_is_verified(index):
    def problem(objects):
        return check_guards(snapshot(*objects).guards).problem

    shipped = guards()
    changed = deepcopy(shipped[index])
    if "variables" in changed["spec"]:
        changed["spec"]["validations"][0]["messageExpression"] = "'no'"
    else:
        changed["spec"]["validationActions"] = ["Audit"]
    others = shipped[:index] + shipped[index + 1 :]

    assert problem(shipped) is None
    assert problem(others).reason == "GuardMissing"
    assert problem([*others, changed]).reason == "GuardModified"
