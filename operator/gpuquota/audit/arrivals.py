"""When pods and claims last arrived under each name. A few times a name are kept, however many arrive."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gpuquota.budget.charges import claim_cost, pod_cost
from gpuquota.model.devices import Claim
from gpuquota.model.pods import Pod

STEADY = 3  # this many arrivals, at different times, are a trend


@dataclass(slots=True)
class Arrivals:
    times: dict[str, tuple[float, ...]] = field(default_factory=dict)  # by quota key, oldest first

    def note(self, records: Iterable[Pod | Claim]) -> None:
        """Noting one twice changes nothing."""
        for record in records:
            if (created := record.meta.created) is None:
                continue
            for key in pod_cost(record.spec) if isinstance(record, Pod) else claim_cost(record):
                self.times[key] = tuple(sorted({*self.times.get(key, ()), created})[-STEADY:])

    def last(self, key: str) -> float | None:
        return self.times[key][-1] if key in self.times else None

    def since(self, moment: float, keys: Iterable[str]) -> list[float]:
        return sorted({each for key in keys for each in self.times.get(key, ()) if each >= moment})
