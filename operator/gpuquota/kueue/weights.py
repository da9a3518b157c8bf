"""The policies' weights in Kueue's terms: resources of its own, in whole units, that each GPU name is charged."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

from gpuquota.budget.desired_quota import Rendered
from gpuquota.budget.weights import Weights
from gpuquota.fleet.inventory import Inventory
from gpuquota.model import names
from gpuquota.model.meta import Json
from gpuquota.model.share import DIMENSIONS, Share, largest

OTHER_DEVICES = f"{names.GROUP}/other-devices"

_MOST_MAPPINGS, _MOST_CLASSES_IN_A_MAPPING = 16, 8  # Kueue's limits


class KueueWeights:
    """Kueue has one configuration for the cluster, so these are for all the policies."""

    def __init__(self, policies: Sequence[Rendered], inventory: Inventory) -> None:
        self._policies, self._inventory = policies, inventory
        keys = sorted({key for each in policies for key in each.shares})
        self._shares = {
            key: largest(each.shares[key] for each in policies if key in each.shares) for key in keys
        }
        self._weights = Weights.of([self._shares])
        alike = all(share.compute == share.memory for share in self._shares.values())
        self._dimensions = DIMENSIONS[:1] if alike else DIMENSIONS
        # Kueue adds nothing up across flavors. So a budget has its own resources, beside those of the models.
        self.by_model = any(rule.ceiling is not None for each in policies for rule in each.spec.models or ())
        self._mappings = self._map_classes()

    def budget(self, gpus: Fraction, of_a_model: bool = False) -> dict[str, int]:
        """An amount of GPUs, by Kueue's resource."""
        units = self._weights.in_units(Share.of(gpus))
        return {_resource(each, of_a_model): units[each] for each in self._dimensions}

    def counted_alone(self) -> dict[str, list[str]]:
        """Kueue's resources that count devices one by one, and the quota keys that each stands for."""
        found = {
            names.key_subject(key): [key]
            for key in sorted({key for each in self._policies for key in each.hard})
            if not key.endswith(names.CLASS_KEY_SUFFIX)
        }
        for resource, classes in self._mappings.items():
            if resource not in (*self.budget(Fraction(0)), OTHER_DEVICES):
                found.setdefault(resource, []).extend(map(names.class_key, classes))
        return found

    @property
    def other_devices(self) -> list[str]:
        return [OTHER_DEVICES] if OTHER_DEVICES in self._mappings else []

    def configuration(self) -> Json:
        """Each name is retained, so that its own limit can be mirrored and other queues keep their meaning."""
        transformations = [
            {"input": names.key_subject(key), "strategy": "Retain", "outputs": self._outputs(key)}
            for key in self._shares
            if not key.endswith(names.CLASS_KEY_SUFFIX)
        ]
        mappings = [{"name": name, "deviceClassNames": classes} for name, classes in self._mappings.items()]
        return {"transformations": transformations} | ({"deviceClassMappings": mappings} if mappings else {})

    def notes(self) -> Iterator[str]:
        for key, share in self._shares.items():
            if lighter := [each.name for each in self._policies if each.shares.get(key, share) != share]:
                yield (
                    f"Kueue has one weight for {names.key_subject(key)}, and takes the largest, {share.gpus}. "
                    f"It will admit less of it than policy {lighter[0]} allows."
                )
        mapped = {name for classes in self._mappings.values() for name in classes}
        if left := sorted({*self._classes(), *self._inventory.free_classes} - mapped):
            yield f"Kueue can map no more classes, so it admits no claim for {', '.join(left)}."
        offered = {
            key for key in self._shares if (each := self._inventory.resources.get(key)) and each.offered
        }
        for resource, keys in self.counted_alone().items():
            classes = [key for key in keys if key in offered and key.endswith(names.CLASS_KEY_SUFFIX)]
            if classes and offered - set(keys):
                yield (
                    f"Kueue cannot weigh a claim, so {names.key_subject(classes[0])} has a limit of its own, as "
                    f"{resource}. With other GPUs in the same namespace, Kueue can admit more than the budget."
                )

    def _outputs(self, key: str) -> dict[str, str]:
        units = self._weights.total({key: 1})
        return {
            _resource(each, of_a_model): str(units[each])
            for of_a_model in (False, True)[: 1 + self.by_model]
            for each in self._dimensions
        }

    def _classes(self) -> list[str]:
        keys = {key for each in self._policies for key in each.hard if key.endswith(names.CLASS_KEY_SUFFIX)}
        return sorted(map(names.key_subject, keys))

    def _map_classes(self) -> dict[str, list[str]]:
        """Kueue charges a claim one unit of one resource for each device."""
        capped = {
            rule.device_class
            for each in self._policies
            for rule in each.spec.resources or ()
            if rule.max is not None
        }
        shared, mappings = _resource(DIMENSIONS[0], False), dict[str, list[str]]()
        for name in self._classes():
            known = self._inventory.device_class(name)
            is_one_unit = self._outputs(names.class_key(name)) == {shared: "1"}
            if known and known.extended_resource:
                resource = known.extended_resource  # a pod that asks by this name is charged it already
            elif (
                is_one_unit
                and name not in capped
                and len(mappings.get(shared, ())) < _MOST_CLASSES_IN_A_MAPPING
            ):
                resource = shared
            else:
                resource = f"{name}/devices"
            mappings.setdefault(resource, []).append(name)
        # Kueue admits no claim for a class that is not mapped.
        if self._inventory.free_classes:
            mappings[OTHER_DEVICES] = sorted(self._inventory.free_classes)
        kept = list(mappings.items())[:_MOST_MAPPINGS]
        return {resource: classes[:_MOST_CLASSES_IN_A_MAPPING] for resource, classes in kept}


def _resource(dimension: str, of_a_model: bool) -> str:
    return f"{names.GROUP}/{'model-' * of_a_model}{dimension}"
