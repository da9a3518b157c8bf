"""The `gpuquota` command: finds the subcommand, and turns errors into messages and exit codes."""

import importlib
import os
import sys
from pathlib import Path

import click

from gpuquota import __version__
from gpuquota.model.errors import GpuquotaError

EXIT_FOUND = 1
EXIT_FAILED = 2

# name: (module with a `command`, summary). Listed here so that --help imports none of them.
COMMANDS = {
    "audit": ("audit", "Find dead, stale and missing GPU quotas."),
    "status": ("status", "Show each namespace's budget, and what is used and free."),
    "why": ("why", "Explain why a pod, workload or claim is refused or pending."),
    "inventory": ("inventory", "Show what each GPU name is worth, and why."),
    "plan": ("plan", "Show what a policy would change."),
    "grant": ("grant", "Add GPUs or GPU-hours to a policy, until a time."),
    "reclaim": ("reclaim", "List, approve, put off or undo the stops that take GPUs back."),
    "import": ("import_quotas", "Print existing GPU quotas as policies."),
    "kueue": ("kueue", "Print Kueue's objects and configuration for the policies."),
    "pools": ("pools", "Show what is free in each DRA pool."),
    "classes": ("classes", "Print a DeviceClass for each MIG profile on offer."),
    "usage": ("usage", "Compare allocated GPUs with the work they do."),
    "layout": ("layout", "Print the MIG layout that would serve waiting pods."),
    "report": ("report", "Show the GPU-hours that were held in a period, and their cost."),
    "manifests": ("manifests", "Print the objects that install gpuquota."),
    "operator": ("operator", "Run the controller."),
    "demo": ("demo", "Tell the whole story on a local control plane."),
    "completion": ("completion", "Print a shell completion script."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"gpuquota.cli.{COMMANDS[cmd_name][0]}").command
        command.name = cmd_name
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # kubectl takes its flags before the subcommand too.
        start = next((index for index, word in enumerate(args) if word in COMMANDS), 0)
        while 0 < start < len(args) - 1 and args[start - 1] in (
            "-n",
            "--namespace",
            "--context",
            "--kubeconfig",
        ):
            start = next((index for index in range(start + 1, len(args)) if args[index] in COMMANDS), 0)
        return super().parse_args(ctx, args[start : start + 1] + args[:start] + args[start + 1 :])

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except GpuquotaError as error:
            click.echo(f"error: {error}", err=True)
            ctx.exit(EXIT_FAILED)
        except MemoryError as error:
            error.__traceback__ = None  # its frames hold the memory that printing needs
            click.echo("error: gpuquota ran out of memory. Give it more, or give it less to read.", err=True)
            ctx.exit(EXIT_FAILED)
        except KeyboardInterrupt:
            ctx.exit(130)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(141)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="gpuquota")
def cli() -> None:
    """One GPU budget for a namespace or team, whatever the GPUs are called.

    Exit codes: 0 fine; 1 findings or a difference; 2 could not run.
    """


def main() -> None:
    as_plugin = Path(sys.argv[0]).name.startswith("kubectl-")
    cli(prog_name="kubectl gpuquota" if as_plugin else "gpuquota", complete_var="_GPUQUOTA_COMPLETE")
