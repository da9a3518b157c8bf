"""A policy's GPU models as its main quota lists them. docs/internals/stored-formats.md has the format."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from gpuquota.model.names import GROUP
from gpuquota.model.priority import Twin
from gpuquota.model.products import product_name, product_words

_MODELS, _RULES, _LISTS, _VALUES = (
    f"{GROUP}/{each}" for each in ("models", "model-rules", "model-lists", "model-values")
)
_NONE = "-"
UNSURE = "?"  # in place of a model's name


class WordRule(NamedTuple):
    """A label's value names the model of the first rule whose words it has."""

    model: str
    words: tuple[str, ...]
    labels: tuple[str, ...] = ()  # empty: under any


@dataclass(frozen=True, slots=True)
class AllowedModel:
    name: str
    capped: bool
    selectors: tuple[
        tuple[str, tuple[str, ...]], ...
    ] = ()  # a label and its values; any one selects the model
    offers: tuple[tuple[str, int], ...] = ()  # a resource, and the most of it on a node; empty if never seen
    classes: tuple[str, ...] = ()  # DeviceClasses that can select no other model
    pools: tuple[str, ...] = ()  # key=value: the labels of its nodes

    @property
    def is_usable(self) -> bool:
        return bool(self.selectors or self.classes)


@dataclass(frozen=True)
class ModelTable:
    models: tuple[AllowedModel, ...]  # in order of preference
    rules: tuple[WordRule, ...]
    resources: tuple[str, ...]  # a pod that asks for one of these must name a model
    labels: tuple[str, ...]  # those that can name it
    doubtful: tuple[str, ...] = ()  # key=value that is on nodes of another model than its words say
    pool_keys: tuple[str, ...] = ()  # the labels of which `pools` has every known value
    priorities: tuple[str, ...] = ()  # the PriorityClasses that have twins; "" for having none
    mixed_classes: tuple[str, ...] = ()  # DeviceClasses that can select several models, none of them capped
    # DeviceClasses that only the scheduler may claim, for a pod that the model guard has kept to a model.
    scheduler_classes: tuple[str, ...] = ()
    cordoned: tuple[str, ...] = ()  # the models whose every node is

    def named(self, name: str | None) -> AllowedModel | None:
        return next((each for each in self.models if each.name == name), None)

    def model_of(self, label: str, value: str) -> str:
        """UNSURE also for a model that is not allowed."""
        words = product_words(product_name(value))
        if not words or f"{label}={value}" in self.doubtful:
            return UNSURE
        fitting = (
            each
            for each in self.rules
            if label in (each.labels or self.labels) and words.issuperset(each.words)
        )
        return next((each.model for each in fitting), UNSURE)

    @cached_property
    def annotations(self) -> dict[str, str]:
        lists = {
            "labels": self.labels,
            "doubtful": self.doubtful,
            "pool-keys": self.pool_keys,
            "priorities": tuple(each or "." for each in self.priorities),
            "mixed-classes": self.mixed_classes,
        } | ({"scheduler-classes": self.scheduler_classes} if self.scheduler_classes else {})
        # This one repeats the others, in a form that the guard can search without parsing it.
        values = [
            *(f"resource: {each} " for each in self.resources),
            *(f"cordoned: {each} " for each in self.cordoned),
            *(
                f"{Twin(model.name, '').name if model.capped else 'free:'} {label}={value} "
                for model in self.models
                for label, values in model.selectors
                for value in values
            ),
        ]
        return {
            _MODELS: "\n".join(map(_model_text, self.models)),
            _RULES: "\n".join(
                f"{each.model} {_join(each.words)} {_join(each.labels)}" for each in self.rules
            ),
            _LISTS: "\n".join(f"{name} {_join(items)}" for name, items in lists.items()),
            _VALUES: "\n".join(values),
        }


def parse_table(annotations: Mapping[str, str]) -> ModelTable | None:
    """None if there is none, or the text is not what gpuquota writes."""
    if _MODELS not in annotations:
        return None
    return _parse(*(annotations.get(each, "") for each in (_MODELS, _RULES, _LISTS, _VALUES)))


@lru_cache(maxsize=256)
def _parse(models: str, rules: str, lists: str, values: str) -> ModelTable | None:
    try:
        listed = {name: _split(items) for name, items in map(str.split, lists.split("\n"))}
        return ModelTable(
            tuple(map(_parse_model, models.split("\n"))),
            tuple(WordRule(a, _split(b), _split(c)) for a, b, c in map(str.split, rules.split("\n"))),
            tuple(each.split()[1] for each in values.split("\n") if each.startswith("resource: ")),
            listed["labels"],
            listed["doubtful"],
            listed["pool-keys"],
            tuple("" if each == "." else each for each in listed["priorities"]),
            listed["mixed-classes"],
            listed.get("scheduler-classes", ()),
            tuple(each.split()[1] for each in values.split("\n") if each.startswith("cordoned: ")),
        )
    except (ValueError, LookupError):
        return None


def _model_text(model: AllowedModel) -> str:
    selectors = ";".join(f"{label}={','.join(values)}" for label, values in model.selectors) or _NONE
    offers = tuple(f"{name}={most}" for name, most in model.offers)
    kind = "capped" if model.capped else "free"
    return " ".join([model.name, kind, selectors, *map(_join, (offers, model.classes, model.pools))])


def _parse_model(line: str) -> AllowedModel:
    name, kind, selectors, offers, classes, pools = line.split()
    return AllowedModel(
        name,
        kind == "capped",
        tuple(
            (label, _split(values)) for label, values in (each.split("=") for each in _split(selectors, ";"))
        ),
        tuple((resource, int(most)) for resource, most in (each.split("=") for each in _split(offers))),
        _split(classes),
        _split(pools),
    )


def _join(items: tuple[str, ...]) -> str:
    return ",".join(items) or _NONE


def _split(text: str, separator: str = ",") -> tuple[str, ...]:
    return () if text == _NONE else tuple(text.split(separator))
