"""Requests that select small devices through a class which is charged as a larger one."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from gpuquota.fleet.dra.classes import ClassWeight, weigher
from gpuquota.fleet.dra.offered_classes import mig_classes
from gpuquota.fleet.dra.selectors import matches
from gpuquota.model.devices import Claim, DeviceClass, Slice
from gpuquota.model.quantity import format_gpus
from gpuquota.model.share import Share, largest


@dataclass(frozen=True, slots=True)
class Overcharge:
    device_class: str
    charged: Share
    selected: Share
    cheaper: str | None  # a class of all the selected devices, and of none larger
    exists: bool  # False: `gpuquota classes` would make it

    @property
    def message(self) -> str:
        return (
            f"It selects devices of {_size(self.selected)}, but a claim is charged by its class, and "
            f"{self.device_class} is charged as its largest device: {_size(self.charged)} each."
            + (f" The class {self.cheaper} would cost less." if self.cheaper else "")
        )

    @property
    def fix(self) -> str:
        if self.cheaper is None:
            return "Make a DeviceClass with the claim's selector, and ask for that class."
        made = "" if self.exists else ", which `gpuquota classes | kubectl apply -f -` creates"
        return f"Write deviceClassName: {self.cheaper}{made}."


def _size(share: Share) -> str:
    return f"{format_gpus(share.gpus)} GPU"


class Overcharges:
    """Many claims come from one template, so each selection is worked out once."""

    def __init__(
        self, classes: Sequence[DeviceClass], slices: Sequence[Slice], drivers: Collection[str]
    ) -> None:
        self._classes = {each.meta.name: each for each in classes}
        self._slices, self._drivers = slices, drivers
        self._judge = cache(self._overcharge)

    @cached_property
    def _weigh(self) -> Callable[[DeviceClass], ClassWeight]:
        return weigher(self._slices, self._drivers)

    def of(self, claim: Claim) -> Iterator[Overcharge]:
        requests = (each for choices in claim.requests for each in choices)
        asked = dict.fromkeys((each.device_class, each.selectors) for each in requests if each.selectors)
        return filter(
            None, (self._judge(name, selectors) for name, selectors in asked if name in self._classes)
        )

    def _overcharge(self, name: str, selectors: tuple[str, ...]) -> Overcharge | None:
        broad = self._classes[name]
        narrow = replace(broad, selectors=broad.selectors + selectors)
        charged, selected = _share(self._weigh(broad)), _share(self._weigh(narrow))
        if charged is None or selected is None or selected == charged:
            return None
        # Devices of one shape have one profile, so one of each stands for all.
        samples = {device.shape: device for each in self._slices for device in each.devices}.values()
        wanted = [each for each in samples if matches(narrow.selectors, each) is True]
        generated = mig_classes(self._slices, {each.shape.driver for each in wanted})
        holders = [
            each
            for each in (*self._classes.values(), *generated)
            if wanted and all(matches(each.selectors, device) is True for device in wanted)
        ]
        shares = ((each.meta.name, _share(self._weigh(each))) for each in holders)
        cheaper = next((each for each, share in shares if share and share.fits(selected)), None)
        return Overcharge(name, charged, selected, cheaper, cheaper in self._classes)


def _share(weight: ClassWeight) -> Share | None:
    is_known = weight.matches and all(each.known for each in weight.matches)
    return largest(each.share for each in weight.matches) if is_known else None
