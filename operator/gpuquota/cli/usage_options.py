"""The flags that `gpuquota usage` and the operator's usage job share."""

from collections.abc import Callable, Mapping
from typing import Any

import click

from gpuquota.cli.options import Duration
from gpuquota.model.errors import InputError
from gpuquota.usage.dcgm import EXPORTER_PODS
from gpuquota.usage.server import Server, parse_header, parse_url
from gpuquota.usage.settings import DEFAULT_WINDOW, Matcher, UsageSettings, check_pattern

_LONGEST = 400 * 86400.0
_MOST_POINTS = 11_000
PERIOD_FLAGS = ("window", "step", "idle_after")


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """A value that a function reads. Several in one environment variable go on separate lines."""

    envvar_list_splitter = "\n"

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def split_envvar_value(self, rv: str) -> list[str]:
        return [line for line in rv.splitlines() if line.strip()]

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except InputError as error:
            self.fail(str(error), param, ctx)


class Span(Duration):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        seconds = super().convert(value, param, ctx)
        if not 1 <= seconds <= _LONGEST:
            self.fail("give a duration from 1s to 400d", param, ctx)
        return seconds


def _percentage(text: str) -> float:
    try:
        number = float(text.strip().removesuffix("%"))
    except ValueError:
        number = 0
    if not 0 < number <= 100 or (number < 1 and "%" not in text):
        raise InputError(f"{text[:64]!r} is not a percentage; write one like 5% or 0.5%")
    return number / 100


def shared_options() -> list[click.Option]:
    def option(name: str, help: str, **more: Any) -> click.Option:
        return click.Option(
            [f"--{name}"], envvar=f"GPUQUOTA_{name.upper().replace('-', '_')}", help=help, **more
        )

    return [
        option(
            "prometheus-url",
            "A Prometheus, Thanos or Mimir that holds dcgm-exporter's metrics.",
            type=Parsed("url", parse_url),
        ),
        option("prometheus-token-file", "A file with a bearer token.", type=click.Path(readable=False)),
        option("prometheus-ca-file", "The CA of its certificate, as PEM.", type=click.Path(readable=False)),
        option(
            "prometheus-header",
            "Such as 'X-Scope-OrgID: research'. Repeatable.",
            type=Parsed("header", parse_header),
            multiple=True,
        ),
        option(
            "prometheus-filter",
            "Only series with this label, such as cluster=prod; also !=, =~ and !~. Repeatable.",
            type=Parsed("matcher", Matcher.parse),
            multiple=True,
        ),
        option("prometheus-timeout", "For each query.", type=Span(), default="60s", show_default=True),
        option(
            "exporter-pods",
            "Names of dcgm-exporter's own pods, which are not workloads.",
            type=Parsed("regex", check_pattern),
            default=EXPORTER_PODS,
            show_default=True,
        ),
        option("window", "The period to average over. Default: 4h, or all that files hold.", type=Span()),
        option("step", "How finely allocation is timed. Default: a 96th of the window.", type=Span()),
        option("idle-after", "How long a pod must be idle. Default: 4h, or a shorter --window.", type=Span()),
        option(
            "idle-below",
            "The activity that an idle pod never reaches.",
            type=Parsed("percent", _percentage),
            default="5%",
            show_default=True,
        ),
    ]


def telemetry_options() -> list[click.Parameter]:
    """For a command that takes the period from a policy."""
    return [each for each in shared_options() if each.name not in PERIOD_FLAGS]


def server_of(flags: Mapping[str, Any]) -> Server | None:
    if not flags["prometheus_url"]:
        return None
    return Server(
        flags["prometheus_url"],
        flags["prometheus_token_file"],
        flags["prometheus_ca_file"],
        tuple(flags["prometheus_header"]),
        flags["prometheus_timeout"],
    )


def settings_of(flags: Mapping[str, Any]) -> UsageSettings:
    window = flags["window"]
    if flags["step"] and (window or DEFAULT_WINDOW) / flags["step"] > _MOST_POINTS:
        raise InputError(f"--step cuts the window into more than {_MOST_POINTS} parts; use a longer one")
    return UsageSettings(
        window,
        flags["idle_after"] or min(window or DEFAULT_WINDOW, DEFAULT_WINDOW),
        flags["idle_below"],
        flags["step"],
        tuple(flags["prometheus_filter"]),
        flags["exporter_pods"],
    )
