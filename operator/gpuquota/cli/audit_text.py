"""Findings for people to read."""

import shutil
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence

import click

from gpuquota.cli.output import print_table, printable, styled, warn
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.meta import Meta

_COLOURS = {Severity.ERROR: "red", Severity.WARNING: "yellow", Severity.INFO: "cyan"}
_WIDEST = 100
_HINTS_A_CODE = 3  # so that they don't push the errors off the screen
_FEWEST_GROUPED = 3
_LISTED_IN_GROUP = 5


def print_findings(findings: Sequence[Finding]) -> None:
    """A paragraph each, or one for many alike. Names and YAML are never broken across lines, so that they can be copied."""
    width = _width()
    hints: Counter[Code] = Counter()
    lines = []
    alike: dict[tuple[object, ...], list[Finding]] = defaultdict(list)
    for finding in findings:
        alike[_likeness(finding)].append(finding)
    for finding in findings:
        group = alike[_likeness(finding)]
        if finding.severity is Severity.INFO:
            hints[finding.code] += 1
            lines += _paragraph(finding, width) if hints[finding.code] <= _HINTS_A_CODE else []
        elif len(group) < _FEWEST_GROUPED:
            lines += _paragraph(finding, width)
        elif finding is group[0]:
            lines += [*_paragraph(finding, width)[:-1], *_repeats(group[1:]), ""]
    for code, count in hints.items():
        if count > _HINTS_A_CODE:
            lines += [f"{_label(Severity.INFO)} {code}: {count - _HINTS_A_CODE} more; -o wide lists them", ""]
    if lines:
        click.echo("\n".join(lines))


def _likeness(finding: Finding) -> tuple[object, ...]:
    """Only the first of a group is printed, so what it says must be true of them all."""
    return finding.severity, finding.code, finding.subject, finding.message


def _repeats(findings: Sequence[Finding]) -> list[str]:
    listed = [each.about for each in findings[:_LISTED_IN_GROUP]]
    rest = "; -o wide lists them all" if len(findings) > len(listed) else ""
    return [
        f"  {len(findings)} more like it{rest}:",
        *(printable(f"    {_title(each)}  {each.origin or ''}".rstrip()) for each in listed),
    ]


def _title(about: Meta) -> str:
    return about.ref + (f" in {about.namespace}" if about.namespace and about.kind != "Namespace" else "")


def _paragraph(finding: Finding, width: int) -> list[str]:
    about = finding.about
    lines = [f"{_label(finding.severity)} {styled(finding.code, bold=True)}: {printable(_title(about))}"]
    if about.origin:
        lines.append(f"  {printable(about.origin)}")
    lines += _wrap(finding.message, width, "  ", "  ")
    for line in finding.fix.split("\n"):
        if line.startswith("# "):
            lines += _wrap(line[2:], width, "    # ", "    # ")
        elif "\n" in finding.fix:
            lines.append(f"    {printable(line)}")
        else:
            lines += _wrap(line, width, "    ", "    ")
    return [*lines, ""]


def print_rows(findings: Sequence[Finding]) -> None:
    """A line each, for grep."""
    from_files = any(each.about.origin for each in findings)
    header = ["SEVERITY", "CODE", "NAMESPACE", "OBJECT", "SUBJECT", *["FILE"] * from_files, "MESSAGE"]
    rows = [
        [
            each.severity,
            each.code,
            each.about.namespace or "<none>",
            each.about.ref,
            each.subject,
            *[each.about.origin or "<none>"] * from_files,
            each.message,
        ]
        for each in findings
    ]
    if rows:
        print_table(header, rows)


def summary(
    findings: Sequence[Finding], silenced: int, unchecked: Sequence[str], problems: Sequence[str]
) -> None:
    """To stderr."""
    for problem in problems:
        warn(problem, label="error")
    if unchecked:
        lines = [line for each in unchecked for line in _wrap(each, _width(), "  - ", "    ")]
        click.echo("\n".join([styled("Not checked:", bold=True), *lines]), err=True)
    counts = Counter(each.severity for each in findings)
    parts = [
        f"{counts[each]} {each}{'s' if counts[each] > 1 and each is not Severity.INFO else ''}"
        for each in Severity
        if counts[each]
    ]
    found = ", ".join(parts) or "No findings" + " in what could be checked" * bool(unchecked or problems)
    click.echo(found + (f"; {silenced} silenced." if silenced else "."), err=True)


def _label(severity: Severity) -> str:
    return styled(severity, _COLOURS[severity], bold=True)


def _width() -> int:
    return max(min(shutil.get_terminal_size().columns, _WIDEST), 40)


def _wrap(text: str, width: int, first: str, later: str) -> list[str]:
    return textwrap.wrap(
        printable(text),
        width,
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )
