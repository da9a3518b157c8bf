"""What apply.sh and undo.sh add to the steps' commands: they stop when MIG manager fails, and say what is left."""

import shlex
from collections.abc import Iterable

from gpuquota.fleet.vendors import MIG_STATE
from gpuquota.layout.manager import MANAGER, json_path
from gpuquota.layout.steps import PATIENCE_MINUTES, WAIT_FOR_NODE

_HEAD = """\
#!/bin/sh
set -eu
cd "$(dirname "$0")"

stopped() {{
  [ "$1" -ne 0 ] || return 0
  echo 'Stopped before the end.' >&2
  for node in {nodes}; do
    cordoned=$(kubectl get node "$node" -o 'jsonpath={{.spec.unschedulable}}') || cordoned=unknown
    case $cordoned in
      true) echo "$node is still cordoned." >&2 ;;
      unknown) echo "$node may still be cordoned." >&2 ;;
    esac
  done
  echo {advice} >&2
}}
trap 'stopped $?' EXIT
trap 'exit 1' HUP INT TERM

# Runs `kubectl wait node NAME ...` a few seconds at a time, and looks at MIG manager's state in between.
unless_failed() {{
  deadline=$(($(date +%s) + {seconds}))
  until said=$("$@" --timeout=3s 2>&1); do
    if [ "$(kubectl get node "$4" -o {state})" = failed ]; then
      echo "MIG manager has failed on $4. The log of its pod, {manager}-*, says why." >&2
      return 1
    elif [ "$(date +%s)" -ge "$deadline" ]; then
      echo "$said" >&2
      return 1
    fi
    sleep 1
  done
  echo "$said"
}}"""


def script(nodes: Iterable[str], lines: Iterable[str], advice: str) -> str:
    """`nodes` are those that it cordons. `advice` is printed if it stops."""
    head = _HEAD.format(
        nodes=shlex.join(nodes),
        advice=shlex.quote(advice),
        seconds=60 * PATIENCE_MINUTES,
        state=shlex.quote(json_path("metadata.labels", MIG_STATE)),
        manager=MANAGER,
    )
    return "\n".join([head, *lines, ""])


def watched(command: str) -> str:
    return f"unless_failed {command}" if command.startswith(WAIT_FOR_NODE) else command
