"""Which cards are cheapest to partition, where several would serve the same pods."""

from collections.abc import Callable

from gpuquota.layout.hosts import Hosts

Cost = tuple[int, int]  # by price; then by memory and age
ProductPrice = Callable[[str], float | None]

_PRICE_STEPS = 10_000  # as fine as the solver's tolerances allow


def node_costs(hosts: Hosts, price_of: ProductPrice) -> dict[str, Cost]:
    """Of a node's card, above the cheapest. In a fleet of one model all are 0, and the solver has no more to do."""
    nodes = {name: host.partitioning for name, host in hosts.by_name.items() if host.partitioning}
    cards = {each.product: each.geometry.card for each in nodes.values()}
    given = {product: price for product in cards if (price := price_of(product)) is not None}
    lowest, highest = min(given.values(), default=0), max(given.values(), default=0)
    sizes = sorted({(each.gigabytes, each.year) for each in cards.values()})
    costs = {
        # A card without a price is not known to be cheaper than any.
        product: (
            round((given.get(product, highest) - lowest) / (highest or 1) * _PRICE_STEPS),
            sizes.index((card.gigabytes, card.year)),
        )
        for product, card in cards.items()
    }
    return {name: costs[each.product] for name, each in nodes.items()}
