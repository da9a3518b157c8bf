"""Findings as SARIF 2.1.0, for code scanning."""

import hashlib
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gpuquota import __version__
from gpuquota.audit.catalog import CATALOG
from gpuquota.audit.run import Audit
from gpuquota.files.text import STDIN
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.names import SILENCE_ANNOTATION

_LEVELS = {Severity.ERROR: "error", Severity.WARNING: "warning", Severity.INFO: "note"}
_ESCAPES = str.maketrans({"\\": "\\\\", "[": "\\[", "]": "\\]", "{": "{{", "}": "}}"})


def sarif(result: Audit) -> dict[str, Any]:
    found = {each.code for each in result.findings}
    codes = [code for code in Code if code in found]
    notes = [
        *({"level": "error", "message": _message(each)} for each in result.problems),
        *({"level": "note", "message": _message(f"Not checked: {each}")} for each in result.unchecked),
    ]
    run = {
        "tool": {
            "driver": {"name": "gpuquota", "version": __version__, "rules": [_rule(code) for code in codes]}
        },
        "invocations": [{"executionSuccessful": not result.problems, "toolExecutionNotifications": notes}],
        "results": [_result(each, codes.index(each.code)) for each in result.findings],
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _rule(code: Code) -> dict[str, Any]:
    entry = CATALOG[code]
    return {
        "id": code.value,
        "shortDescription": {"text": entry.summary},
        "fullDescription": {"text": entry.cause},
        "help": {"text": entry.fix},
    }


def _result(finding: Finding, rule: int) -> dict[str, Any]:
    about = finding.about
    name = f"{about.namespace}/{about.ref}" if about.namespace else about.ref
    location: dict[str, Any] = {"logicalLocations": [{"fullyQualifiedName": name, "kind": "resource"}]}
    if about.origin and about.origin.file != STDIN:
        region = {"region": {"startLine": about.origin.line}} if about.origin.line else {}
        location["physicalLocation"] = {"artifactLocation": {"uri": _uri(about.origin.file)}, **region}
    # Without the line, so that an alert keeps its identity when the file is edited above it.
    identity = hashlib.sha256(ascii((finding.code.value, name, finding.subject)).encode()).hexdigest()[:32]
    silenced = {"suppressions": [{"kind": "inSource", "justification": SILENCE_ANNOTATION}]}
    return {
        "ruleId": finding.code.value,
        "ruleIndex": rule,
        "level": _LEVELS[finding.severity],
        "message": _message(f"{about.ref}: {finding.message}"),
        "locations": [location],
        "partialFingerprints": {"gpuquota/v1": identity},
        "properties": {"subject": finding.subject, "fix": finding.fix},
        **(silenced if finding.silenced else {}),
    }


def _message(text: str) -> dict[str, str]:
    """In a SARIF message, brackets make a link and braces a placeholder."""
    return {"text": text.translate(_ESCAPES)}


def _uri(file: str) -> str:
    """Relative to the working folder where possible, which is what code scanning matches on."""
    path = Path(file)
    if path.is_absolute() and not path.is_relative_to(Path.cwd()):
        return path.as_uri()
    relative = path.relative_to(Path.cwd()) if path.is_absolute() else path
    return quote(relative.as_posix(), errors="surrogateescape")
