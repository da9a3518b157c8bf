"""Amounts in a budget's whole units, by named dimension."""

from collections.abc import Mapping
from functools import cache
from operator import add, le
from typing import Any, ClassVar

from gpuquota.model.share import DIMENSIONS


class Units(tuple[int, ...]):
    """`units["memory"]` reads one dimension. It is a tuple because a team adds up thousands in each pass."""

    __slots__ = ()
    dimensions: ClassVar[tuple[str, ...]] = DIMENSIONS

    @staticmethod
    def of(by_dimension: Mapping[str, int]) -> "Units":
        return _keyed_by(tuple(by_dimension))(by_dimension.values())

    def __getitem__(self, dimension: Any) -> Any:
        return super().__getitem__(
            self.dimensions.index(dimension) if isinstance(dimension, str) else dimension
        )


ZERO = Units((0, 0))


@cache
def _keyed_by(dimensions: tuple[str, ...]) -> type[Units]:
    return type("Units", (Units,), {"dimensions": dimensions, "__slots__": ()})


def plus(a: Units, b: Units) -> Units:
    return type(a)(map(add, a, b))


def beyond(a: Units, b: Units) -> Units:
    """How far a is above b; 0 where it is not."""
    return type(a)([x - y if x > y else 0 for x, y in zip(a, b, strict=True)])


def lower(a: Units, b: Units) -> Units:
    return type(a)(map(min, a, b))


def higher(a: Units, b: Units) -> Units:
    return type(a)(map(max, a, b))


def fits(a: Units, b: Units) -> bool:
    return all(map(le, a, b))


def times(a: Units, factor: int, divisor: int = 1) -> Units:
    return type(a)([each * factor // divisor for each in a])


def how_many(each: Units, room: Units) -> int:
    return min(have // need for have, need in zip(room, each, strict=True) if need)
