"""The reference pages: the API from its models, the commands from click, the GPUs from their tables."""

import inspect
from collections.abc import Iterable, Iterator, Sequence

import click

from gpuquota.api.grant import GrantReason
from gpuquota.api.status import Reason
from gpuquota.cli.main import COMMANDS, cli
from gpuquota.fleet import cards, vendors
from gpuquota.install.crds import crds
from gpuquota.model.names import API_VERSION
from gpuquota.model.share import Share

EXAMPLE = f"""\
```yaml
apiVersion: {API_VERSION}
kind: GPUQuotaPolicy
metadata:
  name: research
spec:
  namespaceSelector:
    matchLabels: {{tier: research}}
  gpus: 8
  resources:
  - {{name: nvidia.com/gpu, max: 2}}
  - {{name: nvidia.com/mig-1g.10gb, weight: "1/7"}}
```"""

CLASSIFICATION = f"""\
```yaml
apiVersion: {API_VERSION}
kind: GPUClassification
metadata:
  name: site
spec:
  gpuNames: [example.com/big-card]   # every budget counts each as one GPU
  otherNames: [example.com/licence]  # not a GPU, and not reported again
```"""


def _page(title: str, source: str, *parts: str) -> str:
    header = f"<!-- Generated from {source} by `make generate`. Do not edit. -->\n# {title}"
    return "\n\n".join([header, *filter(None, parts)]) + "\n"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in line) + " |"
        for line in lines
    )


def _code(words: Iterable[object]) -> str:
    return ", ".join(f"`{each}`" for each in words)


def _prose(text: str) -> str:
    """Help text is plain, so Markdown must not take its signs for markup."""
    parts = text.split("`")
    parts[::2] = [each.replace("<", "&lt;").replace("*", "\\*") for each in parts[::2]]
    return "`".join(parts)


def _type(schema: dict) -> str:
    if "enum" in schema:
        return _code(schema["enum"])
    if schema.get("type") == "array":
        return f"list of {_type(schema['items'])}s"
    if "additionalProperties" in schema:
        return f"map of {_type(schema['additionalProperties'])}s"
    return schema.get("type", "GPU amount")


def _bounds(schema: dict, required: bool) -> str:
    forms = {
        "minimum": "at least {:,}",
        "maximum": "at most {:,}",
        "maxItems": "up to {:,}",
        "maxLength": "up to {:,} characters",
    }
    found = [form.format(schema[key]) for key, form in forms.items() if key in schema]
    return "; ".join([_type(schema), *(["required"] if required else []), *found])


def _fields(schema: dict, prefix: str = "") -> Iterator[list[str]]:
    for name, field in schema.get("properties", {}).items():
        required = name in schema.get("required", ())
        yield [f"`{prefix}{name}`", _bounds(field, required), _prose(field.get("description", ""))]
        yield from _fields(field.get("items", field), f"{prefix}{name}{'[]' if 'items' in field else ''}.")


def policy_reference() -> str:
    schemas = {
        each["spec"]["names"]["kind"]: each["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        for each in crds()
    }

    def section(kind: str, part: str) -> str:
        schema = schemas[kind]["properties"][part]
        return f"## {kind}: {part}\n\n{schema['description']}\n\n" + _table(
            ["Field", "Type", "Meaning"], _fields(schema)
        )

    return _page(
        "Policy reference",
        "operator/gpuquota/api",
        f"{schemas['GPUQuotaPolicy']['description']} Policies and grants are cluster-scoped, so a team cannot raise "
        "its own limit. `kubectl explain gpuquotapolicy.spec` gives the same text.",
        EXAMPLE,
        'A GPU amount is a number of physical GPUs, written as `8`, `"8"`, `0.5`, `500m` or `"1/7"`. '
        "[GPUs and their shares](gpus.md) says what each name costs.",
        section("GPUQuotaPolicy", "spec"),
        section("GPUQuotaPolicy", "status"),
        f"A condition's message says what to do. Its reason is one of {_code(Reason)}; "
        "`QuotasHealthy` may also give a finding's code.",
        section("GPUGrant", "spec"),
        section("GPUGrant", "status"),
        f"The reason is one of {_code(GrantReason)}.",
        section("GPUReclaim", "spec"),
        section("GPUReclaim", "status"),
        section("GPUClassification", "spec"),
        section("GPULedger", "spec"),
        "A GPUStatement has the same spec, and is namespaced. The one named `hours-by-label` has `details` in place "
        "of accounts. [The ledger](ledger.md) explains both kinds.",
        section("GPUClusterReport", "status"),
    )


def _help(command: click.Command) -> str:
    """A paragraph that click would not rewrap is a block of code."""
    paragraphs = inspect.cleandoc(f"{command.help or ''}").split("\n\n") + inspect.cleandoc(
        command.epilog or ""
    ).split("\n\n")
    return "\n\n".join(
        "```" + each.removeprefix("\b") + "\n```" if each.startswith("\b") else _prose(each)
        for each in filter(None, paragraphs)
    )


def _command(name: str, command: click.Command, root: click.Context, heading: str = "##") -> str:
    context = click.Context(command, root, name, show_default=True)
    usage = " ".join(["gpuquota", name, *command.collect_usage_pieces(context)])
    records = [each.get_help_record(context) for each in command.params if isinstance(each, click.Option)]
    rows = [[f"`{flag}`", _prose(meaning)] for flag, meaning in filter(None, records)]
    parts = [
        f"{heading} {name}",
        f"```\n{usage}\n```",
        _help(command),
        _table(["Flag", "Meaning"], rows) if rows else "",
    ]
    if isinstance(command, click.Group):
        parts += [_command(f"{name} {verb}", each, root, "###") for verb, each in command.commands.items()]
    return "\n\n".join(filter(None, parts))


def commands() -> str:
    root = click.Context(cli, info_name="gpuquota")
    return _page(
        "Commands",
        "operator/gpuquota/cli",
        "This page lists every command and flag. `gpuquota COMMAND --help` prints the same text.",
        "```sh\ngpuquota audit -n research\ngpuquota status -o json\n```",
        "`gpuquota` is also installed as `kubectl-gpuquota`, so `kubectl gpuquota` works too. "
        "Data goes to stdout and everything else to stderr; `NO_COLOR` turns colour off.",
        _help(cli),
        _table(["Command", "Job"], ([f"[`{name}`](#{name})", job] for name, (_, job) in COMMANDS.items())),
        *(_command(name, cli.get_command(root, name), root) for name in COMMANDS),
    )


def _worth(share: Share | str | None) -> str:
    if isinstance(share, Share):
        return f"{share.compute}" if share.compute == share.memory else f"{share.compute}, {share.memory}"
    return {
        "labels": "from the node's labels",
        "vgpu": "its gigabytes over its card's",
        "model": "1, unless the name has a MIG profile or vGPU size, or labels give replicas",
        "amd": "by the partition mode in the name or the node's label: 1/2 for DPX, 1/8 for CPX (1/6 on an MI300A)",
        "intel": "the node's cards over its count",
        "memory": "the node's cards over its count",
        None: "unknown, so charged as 1",
    }[share]


def gpus() -> str:
    profiles = (
        [
            card.model,
            f"`{card.product}`",
            "; ".join(f"`{name}` {_worth(share)}" for name, share in card.profiles.items()),
        ]
        for card in cards.CARDS
    )
    return _page(
        "GPUs and their shares",
        "operator/gpuquota/fleet",
        "Look up here how much of a budget each GPU name uses. A name is charged a share of one physical card's "
        "compute and a share of its memory. For example, `nvidia.com/mig-3g.40gb` on an 80 GB A100 costs 3/7 of the "
        "compute and 1/2 of the memory, written `3/7, 1/2` below. A single fraction stands for both.",
        "`gpuquota inventory` shows the shares in your cluster, and a policy's `weight` overrides any of them.",
        "## Resource names",
        _table(
            ["Pattern", "What it is", "Share"],
            ([f"`{r.pattern}`", r.meaning, _worth(r.share)] for r in vendors.NAMES),
        ),
        "Switches, sound devices, network cards and amounts of a card's memory or cores are never GPUs, even with a "
        "model in their name. A name that a GPU class serves is a GPU, and so is the one under which HAMi counts its "
        "slots. A HAMi or Volcano slot is charged as a whole GPU, because each pod chooses its size. A new vendor is "
        "a row in `fleet/vendors.py`.",
        "## Other accelerators",
        "No budget is charged for these, and a policy leaves them alone unless it lists them. To cap one, write "
        "`resources: [{name: google.com/tpu, max: 8}]`. To charge it to the budget as well, add a `weight`.",
        _table(
            ["Pattern", "What it is"], ([f"`{each}`", text] for each, text in vendors.ACCELERATORS.items())
        ),
        "## Names that gpuquota does not know",
        "Any other extended resource, unless it is plainly a network card or the like, is not counted. "
        "`gpuquota inventory`, `gpuquota audit` and each policy's `status.notes` report it as "
        "`UnclassifiedResource`. Say what it is, once for the cluster:",
        CLASSIFICATION,
        "It overrules the tables on this page. There may be several; where two disagree, the name is a GPU. The "
        "operator and the commands read them from the cluster, and with `-f` from the files, so keep them beside "
        "your policies. `gpuquota plan -f` shows what a new one would change. The optional coverage guard is fixed "
        "when it is installed, and knows only the tables.",
        "## Replicas and partitions",
        "A replica is worth its device divided by `nvidia.com/gpu.replicas`, or by GKE's number of clients. Without "
        "such a label, the node's count is divided by its cards: 8 from one card are 1/8 each. The cards "
        "are counted by `nvidia.com/gpu.count`, by the labels of Karpenter, EKS, GKE and Alibaba Cloud, or by "
        "Intel's `gpu.intel.com/cards` and `device-id.*.count`. A node with none of these is taken to offer whole "
        "cards. If labels and counts disagree, the larger share is charged and `NodeInconsistent` is raised.",
        "## MIG profiles",
        _table(["Card", "Product name matches", "Profiles"], profiles),
        "Drivers differ in how they name a profile, so on a known card a size within a tenth of a listed one is "
        "that profile: a GB200's `3g.95gb` is its `3g.93gb`. Another card's profile is not, but for a GB200's `1g.24gb`.",
        "A suffix such as `+me` does not change a share. On a node that names no card, a profile is charged the "
        "most that it is worth on any of these. A card or a profile of it that is not listed is charged as a whole "
        "GPU, with the finding `UnknownShare`. A new card is a row in `fleet/cards.py`.",
        "## vGPU cards",
        "A vGPU is worth its memory over its card's. So is the GPU of a fractional instance, such as AWS's `g6f`, "
        "going by the label `instance-gpu-memory` or `nvidia.com/gpu.memory`: 5722 MiB of an L4 is 1/4.",
        _table(
            ["Card", "Gigabytes"], ([card, str(size)] for card, size in cards.VGPU_CARD_GIGABYTES.items())
        ),
        "## DRA drivers",
        f"A DeviceClass is a GPU class if it can match a device of {_code(vendors.GPU_DRIVERS)} or of a driver "
        "given with `--gpu-driver`, or if a policy names it. It is charged as the largest device that it matches.",
    )


def files() -> dict[str, str]:
    return {
        "docs/reference/policy-reference.md": policy_reference(),
        "docs/reference/commands.md": commands(),
        "docs/reference/gpus.md": gpus(),
    }
