"""Dynamic Resource Allocation objects, in one shape whichever API version they came in."""

from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple
from weakref import WeakValueDictionary

from gpuquota.model.meta import Meta

MOST_DEVICES_IN_A_CLAIM = 32

Amount = int | Fraction  # an int wherever it can be, which is far quicker
Amounts = tuple[tuple[str, Amount], ...]
PoolKey = tuple[str, str]  # driver, pool


@dataclass(frozen=True, slots=True)
class Version:
    text: str

    def __str__(self) -> str:
        return self.text


Scalar = str | int | bool | Version
Value = Scalar | tuple[Scalar, ...]
Attributes = tuple[tuple[str, Value], ...]  # by domain/name


class Capacity(NamedTuple):
    """One capacity of a device, with the policy for requesting a part of it."""

    name: str  # as the driver wrote it: requests and allocations use that spelling
    value: Amount
    default: Amount | None = None
    valid_values: tuple[Amount, ...] = ()
    minimum: Amount | None = None
    maximum: Amount | None = None
    step: Amount | None = None


class CounterSet(NamedTuple):
    """What a set holds, or what one device takes from it."""

    name: str
    counters: Amounts


class Taint(NamedTuple):
    key: str
    value: str
    effect: str

    @property
    def blocks(self) -> bool:
        return self.effect in ("NoSchedule", "NoExecute")

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


class Toleration(NamedTuple):
    key: str = ""
    value: str | None = None  # None: operator Exists
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.effect in ("", taint.effect)
            and self.value in (None, taint.value)
        )


class Reach(NamedTuple):
    """The nodes that can use a device; every node if both are empty."""

    node: str = ""
    selector: str = ""  # only ever compared


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class Shape:
    """What alike devices have in common. Make one with `of`, which returns one object for equal shapes."""

    driver: str
    attributes: Attributes
    capacity: tuple[Capacity, ...]
    shareable: bool

    @staticmethod
    def of(driver: str, attributes: Attributes, capacity: tuple[Capacity, ...], shareable: bool) -> "Shape":
        flags = tuple(name for name, value in attributes if isinstance(value, bool))  # as keys, True == 1
        key = (driver, attributes, capacity, shareable, flags)
        return _SHAPES.get(key) or _SHAPES.setdefault(key, Shape(driver, attributes, capacity, shareable))

    def attribute(self, name: str) -> Value | None:
        """A bare name is in the driver's domain."""
        wanted = qualified(self.driver, name)
        return next((value for each, value in self.attributes if each == wanted), None)


_SHAPES: WeakValueDictionary[object, Shape] = WeakValueDictionary()


@dataclass(frozen=True, slots=True)
class Device:
    name: str
    shape: Shape
    own: Attributes = ()  # those that tell alike devices apart: UUIDs, bus addresses, topology
    consumes: tuple[CounterSet, ...] = ()
    taints: tuple[Taint, ...] = ()
    reach: Reach = Reach()  # noqa: RUF009

    @property
    def attributes(self) -> Attributes:
        return self.shape.attributes + self.own

    def attribute(self, name: str) -> Value | None:
        """A bare name is in the driver's domain."""
        wanted = qualified(self.shape.driver, name)
        return next((value for each, value in self.attributes if each == wanted), None)


@dataclass(frozen=True, slots=True)
class DeviceClass:
    meta: Meta
    selectors: tuple[str, ...] = ()
    extended_resource: str | None = None


@dataclass(frozen=True, slots=True)
class Slice:
    meta: Meta
    driver: str
    pool: str
    generation: int = 0
    slice_count: int = 1  # how many slices the pool has at this generation
    node: str = ""
    devices: tuple[Device, ...] = ()
    counter_sets: tuple[CounterSet, ...] = ()

    @property
    def pool_key(self) -> PoolKey:
        return (self.driver, self.pool)


@dataclass(frozen=True, slots=True)
class DeviceRequest:
    device_class: str
    count: int | None = 1  # None: allocationMode All
    selectors: tuple[str, ...] = ()
    admin_access: bool = False
    name: str = ""  # request/subrequest under firstAvailable
    tolerations: tuple[Toleration, ...] = ()
    capacity: Amounts = ()


@dataclass(frozen=True, slots=True)
class Constraint:
    attribute: str
    distinct: bool = False  # distinctAttribute rather than matchAttribute
    requests: tuple[str, ...] = ()  # empty: all

    def covers(self, request: str) -> bool:
        return not self.requests or request in self.requests or request.partition("/")[0] in self.requests


@dataclass(frozen=True, slots=True)
class Allocation:
    driver: str
    pool: str
    device: str
    request: str = ""
    admin_access: bool = False
    shared: bool = False  # a share of the device, which others may have too
    consumed: Amounts = ()

    @property
    def pool_key(self) -> PoolKey:
        return (self.driver, self.pool)


class Consumer(NamedTuple):
    resource: str  # such as pods
    name: str


@dataclass(frozen=True, slots=True)
class Claim:
    """A ResourceClaim or a ResourceClaimTemplate."""

    meta: Meta
    requests: tuple[tuple[DeviceRequest, ...], ...] = ()  # each request's alternatives, in order
    allocations: tuple[Allocation, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    consumers: tuple[Consumer, ...] = ()  # status.reservedFor
    status_changed: float | None = None  # the last recorded write of its status
    for_a_name: bool = False  # the scheduler made it, for a pod that asks by a resource name
    allocated_at: float | None = None  # where Kubernetes records it

    @property
    def cost(self) -> dict[str, int]:
        """Devices that Kubernetes charges a quota, by class."""
        total: dict[str, int] = {}
        for alternatives in self.requests:
            worst: dict[str, int] = {}
            for request in alternatives:
                count = MOST_DEVICES_IN_A_CLAIM if request.count is None else request.count
                worst[request.device_class] = max(worst.get(request.device_class, 0), count)
            for name, count in worst.items():
                total[name] = total.get(name, 0) + count
        return total


@dataclass(frozen=True, slots=True)
class TaintRule:
    meta: Meta
    taint: Taint | None = None  # None: the rule selects no device
    driver: str | None = None  # None: any
    pool: str | None = None
    device: str | None = None
    # Before Kubernetes 1.35, a rule could also select by class and by CEL.
    device_class: str | None = None
    selectors: tuple[str, ...] = ()


def qualified(driver: str, name: str) -> str:
    return name if "/" in name else f"{driver}/{name}"
