"""docs/reference/findings.md, from the catalog. Alerts link to its headings, so each is exactly a code."""

from gpuquota.audit.catalog import CATALOG, Entry
from gpuquota.model.findings import Code

HEADER = """\
<!-- Generated from operator/gpuquota/audit/catalog.py by `make generate`. Do not edit. -->
# Findings

Look up the code of a finding here to see its cause and its fix. For example, `gpuquota audit` reports
[`DeadKey`](#deadkey) for `limits.nvidia.com/gpu`, a quota key that limits nothing. `gpuquota usage` and the operator use
the same codes, and codes never change. [Audit](audit.md) says how to run the checks, and how to silence one.

| Code | Area | Meaning |
| --- | --- | --- |
"""


def _section(code: Code, entry: Entry) -> str:
    parts = [
        f"## {code}",
        entry.summary,
        f"**Severity:** {entry.severity}.",
        f"**Cause.** {entry.cause}",
        f"**Example.**\n\n```yaml\n{entry.example}\n```",
        f"**Fix.** {entry.fix}",
    ]
    return "\n\n".join(parts)


def files() -> dict[str, str]:
    rows = (
        f"| [`{code}`](#{code.lower()}) | {entry.area} | {entry.summary} |" for code, entry in CATALOG.items()
    )
    sections = (_section(code, entry) for code, entry in CATALOG.items())
    return {"docs/reference/findings.md": HEADER + "\n".join(rows) + "\n\n" + "\n\n".join(sections) + "\n"}
