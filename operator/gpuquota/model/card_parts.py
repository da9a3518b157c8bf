"""A part of a card that a pod takes by annotation, under KAI Scheduler or Run:ai. No quota key counts it."""

from dataclasses import dataclass

MILLION = 1_000_000
# Stands beside the quota keys in a charge. It weighs a millionth of what WHOLE_KEY does.
PARTS_KEY = "millionths.nvidia.com/gpu"
WHOLE_KEY = "requests.nvidia.com/gpu"

# Where these schedulers keep a pod for each card that they share out. Only the namespace tells such a pod,
# because a tenant can copy its name, labels and owner.
RESERVATION_NAMESPACES = ("kai-resource-reservation", "runai-reservation")


@dataclass(frozen=True, slots=True)
class CardPart:
    fraction: int = 0  # in millionths of a card
    mebibytes: int = 0
    devices: int = 1
    card_mebibytes: int | None = None  # while that is unknown, any amount of memory is a whole card

    @property
    def millionths(self) -> int:
        """On all its devices. Rounded down, so that three thirds fit in one card."""
        by_memory = min(self.mebibytes * MILLION // (self.card_mebibytes or 1), MILLION)
        return max(self.fraction, by_memory) * self.devices
