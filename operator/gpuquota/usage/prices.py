"""The price of a GPU-hour, by model. Only the user knows it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from gpuquota.model.errors import InputError
from gpuquota.model.products import product_words


@dataclass(frozen=True, slots=True)
class Price:
    model: str  # empty: any model
    amount: float

    @classmethod
    def parse(cls, text: str) -> "Price":
        model, _, amount = text.rpartition("=")
        number = re.fullmatch(r"\s*[$€£¥]?\s*(\d{1,9}(\.\d{1,9})?|\.\d{1,9})\s*", amount, re.ASCII)
        if not number or (model and not product_words(model)):
            raise InputError(
                f"{text[:64]!r} is not a price; write one like 2.50 or A100=2.50, with a decimal point"
            )
        return cls(model.strip(), float(number[1]))

    def fits(self, model: str) -> bool:
        """By whole words, so that A10 is not taken for A100."""
        return product_words(self.model) <= product_words(model)


def price_of(model: str, prices: Iterable[Price]) -> float | None:
    """The price that names the model most fully."""
    fitting = [each for each in prices if each.fits(model)]
    most = max((len(product_words(each.model)) for each in fitting), default=0)
    best = {each.amount for each in fitting if len(product_words(each.model)) == most}
    if len(best) > 1:
        raise InputError(
            f"--price: several prices fit {model!r} equally well; give one that names it more fully"
        )
    return best.pop() if best else None
