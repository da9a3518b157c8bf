"""Corrected YAML: the part of an object that should change, as it should read."""

import json
import re
from collections.abc import Mapping, Sequence
from fractions import Fraction

from gpuquota.model.pods import Container
from gpuquota.model.quantity import format_gpus

_PLAIN = re.compile(r"[A-Za-z][\w./-]*", re.ASCII)
_NOT_TEXT = ("y", "n", "yes", "no", "on", "off", "true", "false", "null")


def number(amount: Fraction) -> str:
    return str(amount.numerator) if amount.denominator == 1 else f"{float(amount):.9f}".rstrip("0")


def in_gpus(gpus: Fraction) -> str:
    return f"{format_gpus(gpus)} {'GPU' if gpus == 1 else 'GPUs'}"


def quota_fix(note: str, hard: Mapping[str, Fraction] | None = None, path: str = "spec.hard") -> str:
    if not hard:
        return comment(note)
    entries = [f'{_scalar(key)}: "{number(amount)}"' for key, amount in hard.items()]
    return _nested(path.split("."), entries, note)


def container_fix(path: str, container: Container, note: str, **sides: Mapping[str, str]) -> str:
    """`path` leads to the pod spec, or to a bare container's resources; `sides` are requests and limits."""
    lines = ["resources:"]
    for side, amounts in sides.items():
        lines += [f"  {side}:", *(f"    {_scalar(name)}: {text}" for name, text in amounts.items())]
    if container.role == "bare":
        lines = [line[2:] for line in lines[1:]]
    elif container.name:
        group = "containers" if container.role == "main" else "initContainers"
        lines = [f"{group}:", f"- name: {_scalar(container.name)}", *(f"  {line}" for line in lines)]
    return _nested(path.split("."), lines, note)


def pod_spec_fix(path: str, note: str, settings: Mapping[str, str | Mapping[str, str]]) -> str:
    lines = []
    for name, value in settings.items():
        if isinstance(value, str):
            lines.append(f"{name}: {_scalar(value)}")
        else:
            lines += [f"{name}:", *(f"  {_scalar(key)}: {_scalar(text)}" for key, text in value.items())]
    return _nested(path.split("."), lines, note)


def weight_fix(name: str, is_class: bool, weight: Fraction) -> str:
    entry = f"- {'deviceClass' if is_class else 'name'}: {_scalar(name)}"
    return _nested(
        ["spec", "resources"], [entry, f'  weight: "{weight}"'], "In a GPUQuotaPolicy, say what one is worth:"
    )


def cap_fix(name: str, most: Fraction) -> str:
    return _nested(
        ["spec", "resources"],
        [f"- name: {_scalar(name)}", f"  max: {number(most)}"],
        "In a GPUQuotaPolicy, cap it:",
    )


def classification_fix(name: str) -> str:
    label = re.sub(r"[^a-z0-9]+", "-", name.lower())[-63:].strip("-")
    return "\n".join(
        [
            comment(
                "This makes every budget count it. If it is no GPU, write otherNames in place of gpuNames."
            ),
            "apiVersion: gpuquota.dev/v1alpha1",
            "kind: GPUClassification",
            f"metadata: {{name: {_scalar(label)}}}",
            f"spec: {{gpuNames: [{_scalar(name)}]}}",
        ]
    )


def policy_fix(namespace: str, gpus: int) -> str:
    return "\n".join(
        [
            "apiVersion: gpuquota.dev/v1alpha1",
            "kind: GPUQuotaPolicy",
            f"metadata: {{name: {_scalar(namespace)}}}",
            f"spec: {{namespaces: [{_scalar(namespace)}], gpus: {gpus}}}",
        ]
    )


def comment(text: str) -> str:
    """A name in it cannot end the comment."""
    return "# " + "".join(each if each.isprintable() else " " for each in text)


def _scalar(text: str) -> str:
    return text if _PLAIN.fullmatch(text) and text.lower() not in _NOT_TEXT else json.dumps(text)


def _nested(path: Sequence[str], lines: list[str], note: str) -> str:
    for step in reversed(path):
        name, index, _ = step.partition("[")
        body = (
            [f"- {lines[0]}", *(f"  {line}" for line in lines[1:])]
            if index
            else [f"  {each}" for each in lines]
        )
        lines = [f"{_scalar(name)}:", *body]
    return "\n".join([comment(note), *lines] if note else lines)
