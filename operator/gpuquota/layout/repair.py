"""Makes pods fit that were dealt to nodes too tightly, by moving and swapping them between the nodes."""

import numpy
from numpy.typing import NDArray

_PATIENCE = 60  # swaps in a row that gain nothing
_MOST_PARTNERS = 48  # nodes that one swap is tried with
_SEED = 0


def repaired(needs: list[list[int]], limits: list[list[int]], pods: list[list[int]]) -> list[list[int]]:
    """The same pods, by node and group, overfilling the nodes as little as it could find.

    `needs` are by group and resource, and `limits` by node and resource. It works in floats, so the caller checks.
    """
    chance = numpy.random.default_rng(_SEED)
    # The last group is no pod, so that a move is a swap too.
    need = numpy.array([*needs, [0] * len(needs[0])], float)
    unit = numpy.maximum(need.max(axis=0), 1)
    held = numpy.array([[*each, 1] for each in pods])
    over = (held @ need - numpy.array(limits, float)) / unit
    change = (need[None, :] - need[:, None]) / unit  # for the node that gives the first and takes the second
    best, least, stalled = held.copy(), _excess(over).sum(), 0
    while least > 1e-9 and stalled < _PATIENCE and len(held) > 1:
        node = chance.choice(numpy.flatnonzero(_excess(over) > 1e-12))
        others = chance.permutation(numpy.delete(numpy.arange(len(held)), node))[:_MOST_PARTNERS]
        mine = numpy.flatnonzero(held[node])
        partner, theirs = numpy.nonzero(held[others])
        steps = change[mine[:, None], theirs]
        cost = (
            _excess(over[node] + steps)
            + _excess(over[others[partner]] - steps)
            - _excess(over[others[partner]])
        )
        # A swap that gains nothing passes the excess on, to a node that may have better ones.
        cost += chance.random(cost.shape) * 1e-3 + 1e6 * ~steps.any(axis=2)
        row, column = numpy.unravel_index(cost.argmin(), cost.shape)
        for each, sign in ((node, 1), (others[partner[column]], -1)):
            over[each] += sign * steps[row, column]
            held[each, mine[row]] -= sign
            held[each, theirs[column]] += sign
        held[:, -1] = 1
        stalled += 1
        if (now := _excess(over).sum()) < least - 1e-9:
            best, least, stalled = held.copy(), now, 0
    return [[int(count) for count in each[:-1]] for each in best]


def _excess(over: NDArray[numpy.float64]) -> NDArray[numpy.float64]:
    return numpy.asarray(numpy.maximum(over, 0).sum(axis=-1))
