"""`gpuquota import`."""

import json
import math
import re
import textwrap
import time
from collections.abc import Iterator
from dataclasses import replace

import click
import yaml

from gpuquota.audit.embedded import EmbeddedQuotas
from gpuquota.audit.listed_kinds import listed_kinds
from gpuquota.audit.offers import offers_of
from gpuquota.cli.main import EXIT_FAILED
from gpuquota.cli.options import driver_option
from gpuquota.cli.output import print_data, printable, warn
from gpuquota.cli.source import Input, exclude_option, report_gaps, source_options
from gpuquota.cluster import kinds
from gpuquota.fleet.inventory import FleetSettings
from gpuquota.importer.policies import Imported, import_quotas
from gpuquota.model.names import API_VERSION
from gpuquota.model.wording import some
from gpuquota.policy.recall import inventory_of

_WIDTH = 80
_MOST_WARNINGS = 10
# Text that every YAML reader takes as text without quotes.
_PLAIN = re.compile(r"(?!(y|n|yes|no|on|off|true|false|null)$)[a-z][-a-z0-9_./]*", re.IGNORECASE | re.ASCII)


@click.command()
@source_options
@exclude_option
@driver_option
@click.option(
    "--warn", "warn_only", is_flag=True, help="Give each policy enforcement: Warn, to try it first."
)
@click.option("-o", "--output", type=click.Choice(["yaml", "json"]), default="yaml", help="Output format.")
def command(
    source: Input,
    drivers: tuple[str, ...],
    output: str,
    exclude: tuple[str, ...] = (),
    warn_only: bool = False,
) -> None:
    """Print existing GPU quotas as equivalent policies, ready to commit. Changes nothing.

    A dead key becomes the limit that its author meant, and names with no limit stay allowed.
    """
    if exclude and not source.files:
        raise click.UsageError("--exclude describes files; pass -f too")
    wanted = (*kinds.FLEET, kinds.NAMESPACE, kinds.POD, kinds.CLAIM)
    snapshot = replace(source, exclude=exclude).read(wanted, needs=[kinds.QUOTA], custom=True)
    if source.namespace:
        covering = EmbeddedQuotas(snapshot).holders_in(source.namespace)
        others = {each.meta for each in snapshot.custom if each.quotas and not each.meta.namespace} - covering
        snapshot = replace(
            snapshot, custom=tuple(each for each in snapshot.custom if each.meta not in others)
        )
    now = time.time()
    inventory = inventory_of(snapshot, now, FleetSettings(drivers))
    result = import_quotas(snapshot, offers_of(snapshot, inventory, listed_kinds(snapshot)), now)
    result.policies = [replace(each, warn_only=warn_only) for each in result.policies]
    if output == "json":
        items = [each.manifest() for each in result.policies]
        print_data({"apiVersion": "v1", "kind": "List", "items": items}, output)
        for policy in result.policies:
            comments = (comment for rule in policy.limits.rules for comment in rule.comments)
            for comment in (*policy.limits.comments, *policy.warnings, *comments, _unlisted(policy)):
                if comment:
                    warn(f"{policy.name}: {comment}", label="note")
    elif result.policies:
        click.echo("\n---\n".join("\n".join(_yaml(each)) for each in result.policies))
    for note in result.notes:
        warn(note, label="note")
    for problem in result.problems:
        warn(problem, label="error")
    if not result.policies and not result.problems:
        warn("there is nothing to import: no quota has a GPU key, other than gpuquota's own")
    if report_gaps(snapshot) or result.problems:
        raise SystemExit(EXIT_FAILED)


def _yaml(policy: Imported) -> Iterator[str]:
    """Written by hand, because PyYAML cannot write comments."""
    limits, spec = policy.limits, policy.manifest()["spec"]
    inside = f" in {some(policy.namespaces, 5)}" if policy.namespaces else ""
    yield from _comment(
        f"From {limits.kind}/{limits.quota}{inside}. Remove its GPU keys once this policy is Enforced."
    )
    for comment in (*limits.comments, *policy.warnings[:_MOST_WARNINGS]):
        yield from _comment(comment)
    if len(policy.warnings) > _MOST_WARNINGS:
        yield from _comment("More are above their limits: `gpuquota plan` lists them all.")
    yield from (f"apiVersion: {API_VERSION}", "kind: GPUQuotaPolicy", "metadata:")
    yield from (f"  name: {_text(policy.name)}", "spec:")
    if policy.warn_only:
        yield from _comment(
            "It refuses nothing yet. When `gpuquota status` shows no surprise, make this Deny.", "  "
        )
        yield "  enforcement: Warn"
    yield (
        f"  namespaceSelector: {json.dumps(spec['namespaceSelector'])}"
        if limits.selector
        else "  namespaces:"
    )
    yield from (f"  - {_text(namespace)}" for namespace in policy.namespaces)
    yield "  resources:"
    for rule in limits.rules:
        for comment in rule.comments:
            yield from _comment(comment, "  ")
        yield f"  - {'deviceClass' if rule.is_class else 'name'}: {_text(rule.name)}"
        yield f"    max: {rule.max}"
    yield from _comment(_unlisted(policy), "  ")
    yield "  unlisted: Allow" if "unlisted" in spec else f"  sharedGPUs: {json.dumps(spec['sharedGPUs'])}"
    if limits.scopes:
        yield from ("  scopeSelector:", "    matchExpressions:")
    for scope in limits.scopes:
        yield from (f"    - scopeName: {_text(scope.name)}", f"      operator: {_text(scope.operator)}")
        if scope.values:
            yield f"      values: [{', '.join(map(_text, scope.values))}]"


def _unlisted(policy: Imported) -> str:
    if policy.limits.shared_gpus is not None:
        return ""
    uncapped = policy.limits.uncapped
    on_offer = f" On offer with no limit: {some(uncapped, 20)}." if uncapped else ""
    return (
        f"Other GPU names stay allowed, as before.{on_offer} To count them all, replace this with `gpus: N`."
    )


def _comment(text: str, indent: str = "") -> list[str]:
    """A line break in a name must not end the comment."""
    start = f"{indent}# "
    return textwrap.wrap(
        printable(text),
        _WIDTH,
        initial_indent=start,
        subsequent_indent=start,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _text(value: str) -> str:
    if _PLAIN.fullmatch(value):
        return value
    return yaml.safe_dump(value, default_style='"', width=math.inf).rstrip("\n")
