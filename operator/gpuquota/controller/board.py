"""What the side jobs have posted, kept so that one change costs little however much there is."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from sortedcontainers import SortedKeyList

from gpuquota.api.pools import DraReport, PoolReport
from gpuquota.api.usage import PolicyUsage
from gpuquota.model.findings import Code, Finding, Order, Severity

FIRST_PASS_DONE = "fleet"  # the source that the audit posts last


def _unhealthy_namespace(finding: Finding) -> str | None:
    """The namespace whose quotas a finding casts doubt on. A budget that is overdrawn is still enforced."""
    if finding.severity == Severity.INFO or finding.code in (Code.OVER_BUDGET, Code.HOURS_RUNNING_OUT):
        return None
    return {"ResourceQuota": finding.about.namespace, "Namespace": finding.about.name}.get(finding.about.kind)


class Board:
    def __init__(self) -> None:
        self.dra: DraReport | None = None
        self.pools: list[PoolReport] = []
        self.usage: Mapping[str, PolicyUsage] = {}
        self.audited = False
        self.by_code: Counter[Code] = Counter()
        self.by_severity: Counter[Severity] = Counter()
        self._sources: dict[str, frozenset[Finding]] = {}
        self._worst_first: SortedKeyList[Finding, Order] = SortedKeyList(key=lambda finding: finding.order)
        self._unhealthy: dict[str, list[Finding]] = {}
        # Told of the findings that are new, and of the namespaces whose health may have changed.
        self.on_findings: list[Callable[[list[Finding], set[str]], None]] = []

    def post(self, source: str, findings: Iterable[Finding]) -> None:
        old = self._sources.pop(source, frozenset())
        new = frozenset(each for each in findings if not each.silenced)
        if new:
            self._sources[source] = new
        self.audited |= source == FIRST_PASS_DONE
        for finding in old - new:
            self._count(finding, -1)
        for finding in new - old:
            self._count(finding, 1)
        if old != new:
            known = {each.order for each in old}
            touched = {name for each in old ^ new if (name := _unhealthy_namespace(each))}
            for listener in self.on_findings:
                listener([each for each in new - old if each.order not in known], touched)

    def _count(self, finding: Finding, sign: int) -> None:
        (self._worst_first.add if sign > 0 else self._worst_first.remove)(finding)
        self.by_code[finding.code] += sign
        self.by_severity[finding.severity] += sign
        if namespace := _unhealthy_namespace(finding):
            inside = self._unhealthy.setdefault(namespace, [])
            (inside.append if sign > 0 else inside.remove)(finding)
            if not inside:
                del self._unhealthy[namespace]

    def findings(self) -> Iterator[Finding]:
        return iter(self._worst_first)

    def worst_in(self, namespaces: Collection[str]) -> Finding | None:
        fewer, more = sorted((namespaces, self._unhealthy), key=len)
        found = (each for name in fewer if name in more for each in self._unhealthy[name])
        return min(found, key=lambda finding: finding.order, default=None)
