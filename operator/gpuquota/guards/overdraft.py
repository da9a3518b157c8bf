"""CEL that weighs a quota's use against its budget, and words the refusal."""

from dataclasses import dataclass

from gpuquota.guards.admission import annotation, named, policy_of
from gpuquota.model import names
from gpuquota.model.meta import Json

_NO_BUDGET = "compute 0 1 requests.none=0"  # a line that is never exceeded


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
        """policy/refusals.py reads it back."""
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
