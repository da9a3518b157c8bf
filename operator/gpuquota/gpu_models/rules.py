"""A policy's `models` against the fleet: which nodes and classes are which model, and what they are worth."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from gpuquota.api.policy import ANY_MODEL, ModelRule, PolicySpec
from gpuquota.budget.model_table import UNSURE, AllowedModel, ModelTable, WordRule
from gpuquota.fleet.dra.class_models import possible_products
from gpuquota.fleet.inventory import Inventory, Resource
from gpuquota.fleet.models import matching_rule, usual_values
from gpuquota.fleet.products import HOSTNAME, POOL_LABELS, Label, Product
from gpuquota.fleet.vendors import MODEL_LABELS, PROVIDER_MODEL_LABELS
from gpuquota.gpu_models.admission import closed_classes
from gpuquota.model.names import CLASS_KEY_SUFFIX, key_subject
from gpuquota.model.parts import PartKind
from gpuquota.model.priority import LONGEST_SCOPE_VALUE
from gpuquota.model.wording import some

# The guards read the table for every pod that names no model.
_MOST_POOL_TEXT = 6000
_MODEL_NUMBER = re.compile(r"[A-Z]+[0-9]+[A-Z]*")


class Models:
    def __init__(self, spec: PolicySpec, inventory: Inventory) -> None:
        self._spec, self._inventory = spec, inventory
        self.rules = spec.models or []
        self._read_from = spec.model_label or ""
        self._products = [
            each
            for each in inventory.products
            if each.read_from == self._read_from and (_has_plugin(each) or self._classes_on([each]))
        ]
        self._by_model: dict[str, list[Product[Resource]]] = defaultdict(list)
        for product in self._products:
            self._by_model[self._model_of(product.spellings)].append(product)

    def _model_of(self, product: str) -> str:
        rule = matching_rule(self.rules, product)
        return rule.name if rule else UNSURE

    def has_nodes(self, rule: ModelRule) -> bool:
        """Whether a pod that is kept to its nodes has ever had a name to ask for it by."""
        return bool(self._by_model[rule.name])

    def _has_plugin(self, rule: ModelRule) -> bool:
        return any(map(_has_plugin, self._by_model[rule.name]))

    def _classes_on(self, products: Iterable[Product[Resource]]) -> list[Resource]:
        """The classes that serve a resource name there, less those whose claims tell the model by themselves."""
        names = {one.name for each in products for one in each.resources.values() if one.is_class}
        return [
            each
            for each in filter(None, map(self._inventory.device_class, sorted(names)))
            if each.extended_resource and not self._tells_the_model(each.name)
        ]

    def _tells_the_model(self, device_class: str) -> bool:
        return any(self._class_models.get(device_class) == {rule.name} for rule in self.rules)

    def allowed_inventory(self) -> Inventory:
        """A name is worth what it is on the allowed models, where any of them offers it."""
        allowed = [each for rule in self.rules for each in self._by_model[rule.name]]
        resources = {
            key: narrowed if (narrowed := _on(each, allowed)).sources else each
            for key, each in self._inventory.resources.items()
        }
        return replace(self._inventory, resources=resources)

    def inventories(self, rule: ModelRule, keys: Collection[str]) -> dict[PartKind, Inventory]:
        """For each quota that the model needs, the names that it counts. `keys` are those of the main quota."""
        found: dict[PartKind, Iterable[Resource]] = {}
        if rule.ceiling is not None and self._takes_pods(rule):
            # A name that the model has never offered is worth the most that it can be.
            names = (Resource(key_subject(key)) for key in keys if not key.endswith(CLASS_KEY_SUFFIX))
            products = self._by_model[rule.name]
            found["model"] = (_on(each, products, self._classes_on(products)) for each in names)
        if rule.ceiling is not None and (classes := self._usable_classes(rule)):
            found["claims"] = (
                replace(each, extended_resource=None)
                for each in filter(None, map(self._inventory.device_class, classes))
            )
        return {
            counts: replace(self._inventory, resources={each.key: each for each in resources})
            for counts, resources in found.items()
        }

    def _takes_pods(self, rule: ModelRule) -> bool:
        """A capped model that only claims can use keeps its whole cap for them."""
        if rule.ceiling is None or not self.classes_of(rule):
            return True
        return self.has_nodes(rule) if rule.shared_gpus is None else self._has_plugin(rule)

    def _usable_classes(self, rule: ModelRule) -> tuple[str, ...]:
        """A team's budget is divided among namespaces, and cannot be divided between pods and claims as well."""
        return () if rule.shared_gpus is not None and self._has_plugin(rule) else self.classes_of(rule)

    def classes_of(self, rule: ModelRule) -> tuple[str, ...]:
        return tuple(name for name, models in self._class_models.items() if models == {rule.name})

    @cached_property
    def _class_models(self) -> dict[str, set[str]]:
        """For each GPU class, the models that it could select."""
        if self._spec.scope_selector and self._spec.scope_selector.match_expressions:
            return {}
        matches = [text for rule in self.rules for text in rule.match or [rule.name] if text != ANY_MODEL]
        tried = [*self._inventory.device_products, *(f"NVIDIA {each.upper()}" for each in matches)]
        anything = {*(each.name for each in self.rules), self._model_of(UNSURE + "unknown")}
        # A label of the user's own may call a card anything, so "*" may hide one that is capped under that name.
        with_devices = set(map(self._model_of, self._inventory.device_products))
        wildcards = {each.name for each in self.rules if ANY_MODEL in (each.match or ())}
        capped = {each.name for each in self.rules if each.ceiling is not None}
        unsure = wildcards if self._read_from and capped - with_devices - wildcards else set()
        found = {}
        for name in sorted(each.name for each in self._inventory.resources.values() if each.is_class):
            products = possible_products(self._inventory.class_conditions.get(name, ()), tried)
            models = anything if products is None else set(map(self._model_of, products))
            found[name] = anything if models & unsure else models
        return found

    def table(self, keys: Collection[str]) -> ModelTable:
        """`keys` are those that the main quota weighs."""
        labels = (self._read_from,) if self._read_from else MODEL_LABELS
        by_words = ModelTable((), tuple(self._word_rules()), self._pod_resources(keys), labels)
        doubtful = {
            f"{label}={value}"
            for model, products in self._by_model.items()
            for product in products
            for label, value in product.model_labels
            if by_words.model_of(label, value) not in (model, UNSURE)
        } | {f"{label}={value}" for product in self._mixed_products for label, value in product.model_labels}
        table = replace(by_words, doubtful=tuple(sorted(doubtful)))
        pool_keys = self._pool_keys(labels)
        free = {each.name for each in self.rules if each.ceiling is None}
        capped = {each.name for each in self.rules} - free
        models = (
            AllowedModel(
                rule.name,
                rule.ceiling is not None,
                self._selectors(rule, table) if self._takes_pods(rule) else (),
                self._offers(rule),
                self._usable_classes(rule),
                tuple(f"{key}={value}" for key, value in sorted(self._labels(rule.name)) if key in pool_keys),
            )
            for rule in self.rules
        )
        table = replace(
            table,
            models=tuple(models),
            pool_keys=tuple(sorted(pool_keys)),
            cordoned=tuple(rule.name for rule in self.rules if self._is_cordoned(rule)),
            priorities=tuple(self._inventory.twins.originals_for(*capped)) if capped else (),
            mixed_classes=tuple(
                name for name, each in self._class_models.items() if len(each) > 1 and each <= free
            ),
        )
        by_name = (name for name in self._class_models if self._resource_name(name) in table.resources)
        return replace(table, scheduler_classes=tuple(closed_classes(table, list(by_name))))

    def _is_cordoned(self, rule: ModelRule) -> bool:
        """One without nodes is not: a pod that waits for it is what makes an autoscaler add one."""
        present = [each for each in self._by_model[rule.name] if each.nodes]
        return bool(present) and all(each.is_cordoned for each in present)

    def _resource_name(self, device_class: str) -> str | None:
        found = self._inventory.device_class(device_class)
        return found.extended_resource if found else None

    @cached_property
    def _mixed_products(self) -> list[Product[Resource]]:
        """Those whose label does not settle which card DRA gives a pod. A label of the user's own is trusted."""
        free = {each.name for each in self.rules if each.ceiling is None}

        def is_mixed(product: Product[Resource]) -> bool:
            cards = [each for each in product.served if not self._tells_the_model(each.device_class)]
            local = {self._model_of(each.product) for each in cards if each.is_local}
            found = (local or {self._model_of(product.spellings)}) | {
                self._model_of(each.product) for each in cards
            }
            return len(found) > 1 and not found <= free

        return [] if self._read_from else list(filter(is_mixed, self._products))

    def _pod_resources(self, keys: Collection[str]) -> tuple[str, ...]:
        """Less a name that only a class of one model serves: the scheduler's claim for it is what counts."""
        known = self._inventory.resources
        classes = (
            self._inventory.device_class(each) for rule in self.rules for each in self._usable_classes(rule)
        )
        served = {each.extended_resource for each in classes if each}
        names = (key for key in keys if not key.endswith(CLASS_KEY_SUFFIX))
        return tuple(
            sorted(
                key_subject(key)
                for key in names
                if key_subject(key) not in served or (key in known and known[key].sources)
            )
        )

    def _word_rules(self) -> Iterator[WordRule]:
        """In the order of `matching_rule`."""
        sets = sorted(
            ((words, rule) for rule in self.rules for words in rule.word_sets), key=lambda each: -len(each[0])
        )
        # A provider calls an A100 80GB a100. That must not pass for a model with no cap, or with another.
        has_exact_labels = not self._read_from and any(each.is_exact for each in self._products)
        unsure: set[str] = set()
        for size in sorted({len(words) for words, _ in sets}, reverse=True):
            yield from (WordRule(UNSURE, (word,), PROVIDER_MODEL_LABELS) for word in sorted(unsure))
            same = [(words, rule) for words, rule in sets if len(words) == size]
            yield from (WordRule(rule.name, tuple(sorted(words))) for words, rule in same)
            capped = (word for words, rule in same if rule.ceiling is not None and size > 1 for word in words)
            unsure = set(filter(_MODEL_NUMBER.fullmatch, capped)) if has_exact_labels else set()

    def _labels(self, model: str) -> set[Label]:
        return {each for product in self._by_model[model] for each in product.labels}

    def _selectors(self, rule: ModelRule, table: ModelTable) -> tuple[tuple[str, tuple[str, ...]], ...]:
        """A provider's label comes first, since its autoscaler knows it."""
        candidates = {each for product in self._by_model[rule.name] for each in product.model_labels}
        if not candidates:
            in_use = {label for product in self._products for label, _ in product.model_labels}
            labels = {self._read_from} if self._read_from else in_use or {MODEL_LABELS[0]}
            candidates = {(each, value) for each in labels for value in usual_values(each, rule)}
        values = defaultdict(list)
        for label, value in sorted(candidates):
            if table.model_of(label, value) == rule.name:
                values[label].append(value)
        order = sorted(values, key=lambda label: (label not in PROVIDER_MODEL_LABELS, label))
        return tuple((label, tuple(values[label])) for label in order)

    def _offers(self, rule: ModelRule) -> tuple[tuple[str, int], ...]:
        found = sorted(
            each for product in self._by_model[rule.name] for each in product.most_on_a_node.items()
        )
        return tuple(dict(found).items())

    def _pool_keys(self, model_labels: Collection[str]) -> set[str]:
        """The labels by which a pod's selector can rule a model out. Those with the fewest values fit first."""
        holders: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for model in self._by_model:
            for key, value in self._labels(model):
                holders[key][value].add(model)
        everyone = {model for model, products in self._by_model.items() if products}
        keys, room = {HOSTNAME, *POOL_LABELS, *model_labels}, _MOST_POOL_TEXT
        for key in sorted(holders.keys() - keys, key=lambda key: (len(holders[key]), key)):
            size = sum((len(key) + len(value)) * len(models) for value, models in holders[key].items())
            if size <= room and any(models != everyone for models in holders[key].values()):
                keys.add(key)
                room -= size
        return keys

    def notes(self, table: ModelTable) -> Iterator[str]:
        for rule, model in zip(self.rules, table.models, strict=True):
            if mixed := [each.name for each in self._by_model[rule.name] if each in self._mixed_products]:
                yield (
                    f"No pod can select {some(mixed)} by its label, because DRA could give it a card of another "
                    "model on those nodes. Claim a class of one model, or set modelLabel."
                )
            elif self.has_nodes(rule) and not self._takes_pods(rule):
                yield (
                    f"Pods that ask for model {rule.name} by a resource name are refused, because it has a class "
                    "of its own and its sharedGPUs cannot count both. Use gpus for it, or delete that class."
                )
            elif self.has_nodes(rule) and not model.selectors:
                yield (
                    f"No label singles out the nodes of model {rule.name}, so no pod can use it. "
                    "Set modelLabel, or write match in the words of the nodes' label."
                )
            elif self.classes_of(rule) and not model.classes:
                yield (
                    f"Claims for model {rule.name} are refused, because a device plugin serves it too and its "
                    "sharedGPUs cannot count both. Use gpus for it, or serve it in one way."
                )
            elif not self.has_nodes(rule) and not model.classes and rule.match != [ANY_MODEL]:
                seen = some([each.name for each in self._products]) or "none"
                yield f"No node of model {rule.name} has been seen. Check its match against the models that were: {seen}."
        if unknown := self._inventory.unknown_nodes.get(self._read_from):
            yield (
                f"No label names the model of {some(unknown)}, so no pod that asks by a resource name can run there. "
                "Run GPU Feature Discovery, or set modelLabel."
            )
        usable = {*table.mixed_classes, *(each for model in table.models for each in model.classes)}
        if closed := [
            name for name, models in self._class_models.items() if name not in usable and len(models) > 1
        ]:
            yield (
                f"Claims through {some(closed)} are refused, because they could get a model that is capped or "
                "not allowed. `gpuquota classes` prints a class for each model."
                + " Pods can still ask by a resource name."
                * bool(table.scheduler_classes)
            )
        if any(each.capped for each in table.models):
            twins = self._inventory.twins
            yield from _withheld(twins.withheld)
            if too_long := [each for each in twins.originals if each not in table.priorities]:
                yield (
                    f"Pods of the PriorityClasses {some(too_long)} cannot use a capped model, because "
                    f"gpuquota.MODEL.CLASS may have at most {LONGEST_SCOPE_VALUE} characters. Shorten one of the names."
                )


def _withheld(withheld: Mapping[str, str]) -> Iterator[str]:
    for policy in sorted(set(withheld.values())):
        yield (
            f"Pods of the PriorityClasses {some([name for name, by in withheld.items() if by == policy])} cannot use a "
            f"capped model, because a twin would get past {policy}. Make it treat gpuquota.MODEL.CLASS as CLASS."
        )


def _has_plugin(product: Product[Resource]) -> bool:
    """One that was recalled from a quota has no resources."""
    return not product.resources or any(not each.is_class for each in product.resources.values())


def _on(
    resource: Resource, products: Collection[Product[Resource]], classes: Iterable[Resource] = ()
) -> Resource:
    """With what it is worth on those products' nodes, where device plugins or these classes serve it."""
    found = [each.resources[resource.key] for each in products if resource.key in each.resources]
    found += [each for each in classes if each.extended_resource == resource.name]
    return replace(resource, sources=tuple(source for each in found for source in each.sources))
