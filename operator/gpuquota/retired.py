"""Released helpers that nothing here calls any more. moved.txt keeps them at their old paths.

The guards' CEL is in guards/ now. `Overdraft` knows only a plain budget: no grant, model or strict rule.
"""

from dataclasses import dataclass

from gpuquota.budget.amounts import Units
from gpuquota.budget.annotations import QuotaRules
from gpuquota.budget.weights import Budget, Weights
from gpuquota.guards.admission import named
from gpuquota.model import names
from gpuquota.model.meta import Json

CONTAINERS = "(dyn(object).spec.containers + dyn(object).spec.?initContainers.orValue([]))"
# A claim with no requests has null there.
CLAIM_REQUESTS = (
    "(dyn(object).spec.?devices.?requests.orValue(null) == null ? [] : dyn(object).spec.devices.requests)"
)
# Of the request `p`. v1beta1 has no `exactly`.
ALTERNATIVES = "p.?firstAvailable.orValue([p.?exactly.orValue(p)])"
_NO_BUDGET = "compute 0 1 requests.none=0"  # a line that is never exceeded


def weights_text(weights: Weights, limit: tuple[int, int] | None) -> str:
    written = QuotaRules(budget=Budget(weights, Units(limit) if limit else None)).as_annotations()
    return written[names.BUDGETS_ANNOTATION if limit else names.WEIGHTS_ANNOTATION]


def annotation(obj: str, name: str, default: str = "") -> str:
    return f"{obj}.metadata.?annotations[?'{name}'].orValue('{default}')"


def policy_of(obj: str) -> str:
    return f"{obj}.metadata.?labels[?'{names.POLICY_LABEL}'].orValue('')"


def count(amounts: str, key: str = "term[0]") -> str:
    return f"quantity({amounts}[?{key}].orValue('0')).asInteger()"


@dataclass(frozen=True)
class Overdraft:
    """`before` and `after` are how many of the key `term[0]` are in use, without and with the request."""

    quota: str
    before: str
    after: str

    @property
    def _budgets(self) -> str:
        return annotation(self.quota, names.BUDGETS_ANNOTATION, _NO_BUDGET)

    @staticmethod
    def _total(amount: str, line: str = "b") -> str:
        return f"{line}[3].split(',').map(term, term.split('=')).map(term, int(term[1]) * ({amount})).sum()"

    @property
    def is_possible(self) -> str:
        """For a match condition, which can use no variables: use would end up above the budget."""
        total = self._total(self.after, "line.split(' ')")
        return f"{self._budgets}.split('\\n').exists(line, {total} > int(line.split(' ')[1]))"

    @property
    def variables(self) -> list[Json]:
        before, after = self._total(self.before), self._total(self.after)
        return named(
            lines=f"{self._budgets}.split('\\n').map(line, line.split(' '))",
            # For each line: limit, use before, use after, units in a GPU.
            totals=f"variables.lines.map(b, [int(b[1]), {before}, {after}, int(b[2])])",
            first="variables.totals.map(t, t[2] > t[0] && t[2] > t[1]).indexOf(true)",
            t="variables.totals[variables.first]",
            gpus="""[variables.t[2] - variables.t[1], variables.t[1], variables.t[0]].map(units,
                units % variables.t[3] == 0 ? string(units / variables.t[3])
                : '%.2f'.format([double(units) / double(variables.t[3])]))""",
            wanted="double(variables.t[2]) / double(variables.t[3])",
            # The team's budget, the namespace's ceiling, and whether the team has room.
            team=f"{annotation(self.quota, names.TEAM_ANNOTATION)}.split(' ')",
        )

    is_absent = "variables.first < 0"

    @property
    def message(self) -> str:
        """budget/refusals.py reads it back."""
        return f"""'exceeded GPU budget of policy ' + {policy_of(self.quota)}
            + ': requested ' + variables.gpus[0] + ', in use ' + variables.gpus[1]
            + (size(variables.team) < 3 ? ', budget ' : ', allowance ') + variables.gpus[2]
            + ' (GPUs, by ' + variables.lines[variables.first][0] + '). '
            + (size(variables.team) < 3 ? 'Free some GPUs, or ask for a larger budget.'
            : variables.wanted > double(variables.team[1]) && variables.team[0] != variables.team[1]
            ? 'One namespace may hold at most ' + variables.team[1] + ' GPUs.'
            : 'The team budget of ' + variables.team[0] + ' GPUs '
            + (variables.team[2] == 'spent' || variables.wanted > double(variables.team[0])
            ? 'is spent.' : 'has room, so allowance may be on its way: retry.'
            + ' A Job or Deployment calls for allowance; a bare pod or claim does not.'))"""
