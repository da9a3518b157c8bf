"""config/monitoring/: rules and a ServiceMonitor, from the tables that `gpuquota usage` goes by."""

from dataclasses import replace

from gpuquota.fleet.cards import CARDS
from gpuquota.install.text import as_yaml
from gpuquota.model.names import SYSTEM_NAMESPACE
from gpuquota.usage import dcgm
from gpuquota.usage.metric_names import stored_names
from gpuquota.usage.promql import quote, tagged
from gpuquota.usage.settings import UsageSettings
from tools.generators.manifests import HEADER

FOLDER = "config/monitoring"
LABELS = {"app.kubernetes.io/name": "gpuquota"}

DEVICE = "UUID, GPU_I_ID"
FULL = 0.9


def _or(branches) -> str:
    return "\nor\n".join(branches)


def _copy(expression: str, to: str, source: str) -> str:
    return f'label_replace({expression}, "{to}", "$1", "{source}", "(.+)")'


def _readings(metric: dcgm.Metric) -> str:
    """Every valid series of a metric from 0 to 1, under any of its names."""
    branches = []
    for name in stored_names(metric):
        if name.may_be_percentage:
            told = f"max_over_time({name.name}[1h]) >= {dcgm.LEAST_PERCENTAGE} <= {metric.highest:g}"
            now = f"{name.name} >= {dcgm.LEAST_PERCENTAGE}"
            branches.append(
                f"({name.name} {replace(name, scale=1).valid} and ({now} or {told})) / {metric.unit:g}"
            )
        branches.append(f"({name.name} {name.valid}) / {name.unit}")
    return _or(branches)


def _usual_labels(expression: str) -> str:
    for usual, lower in (dcgm.UUID_LABELS, dcgm.INSTANCE_LABELS, dcgm.PROFILE_LABELS, dcgm.MODEL_LABELS):
        expression = _copy(expression, usual, lower)
    return expression


def _raw_activity() -> str:
    """GPU_UTIL stands in for a whole card whose engine metric is missing or stuck at 0."""
    engine, util = "gpuquota:series_engine:ratio", 'gpuquota:series_util:ratio{GPU_I_ID=""}'
    stuck = f"({engine} < {dcgm.STUCK_ENGINE:g}) and on ({DEVICE}) ({util} >= {dcgm.WORKING_UTIL:g})"
    return f"clamp_max(({engine} unless ({stuck})) or on (UUID) {util}, 1)"


def _other_work() -> str:
    """The highest of the other metrics that show work. Each is tagged, or `or` would keep only the first."""
    parts = (tagged(_readings(each), "metric", each.name) for each in dcgm.OTHER_WORK)
    return f"max by ({DEVICE}) ({_usual_labels(_or(parts))} or gpuquota:series_util:ratio)"


def _devices() -> str:
    named = "gpuquota:series_activity:ratio"
    for label in reversed(dcgm.NODE_LABELS):
        named = _copy(named, "gpu_node", label)
    kept = f"{DEVICE}, GPU_I_PROFILE, modelName, gpu_node"
    # A card that is scraped twice keeps one set of labels, and a partitioned one only its instances.
    whole = 'gpuquota:series_activity:ratio{GPU_I_ID=""}'
    parents = f'{whole} and on (UUID) gpuquota:series_activity:ratio{{UUID!="",GPU_I_ID!=""}}'
    return f"topk by ({DEVICE}) (1, max by ({kept}) ({named}))\nunless on ({DEVICE}) ({parents})"


def _shares() -> str:
    """What dcgm.share_of says: an instance's slices, over its card's."""

    def constant(matchers: str, value: int) -> str:
        return f"gpuquota:device_activity:ratio{{{matchers}}} * 0 + {value}"

    def models(slices: int) -> str:
        products = "|".join(card.product for card in CARDS if card.slices == slices).replace("-", "[-_ ]")
        return quote(f"(?i)(.*[-_ ])?({products})([-_ ].*)?")

    def profiles(slices: int) -> str:
        return quote(f"({'|'.join(dcgm.telling_profiles(slices)).replace('.', '[.]')}).*")

    sizes = sorted({card.slices for card in CARDS})
    own = (
        constant(f'GPU_I_PROFILE=~"(.c[.])?{slices}g[.].+"', slices) for slices in range(1, max(sizes) + 1)
    )
    card = [
        *(constant(f"modelName=~{models(slices)}", slices) for slices in sizes),
        *(
            constant(f"GPU_I_PROFILE=~{profiles(each)}", each)
            for each in sizes
            if dcgm.telling_profiles(each)
        ),
        constant('GPU_I_ID!=""', dcgm.USUAL_SLICES),
    ]
    return _or([constant('GPU_I_ID=""', 1), f"clamp_max((\n{_or(own)}\n) / (\n{_or(card)}\n), 1)"])


def _holders() -> str:
    branches, others = [], ""
    for namespace, pod in dcgm.HOLDER_LABELS:
        series = f'gpuquota:series_activity:ratio{{{others}{pod}!="",{pod}!~{quote(dcgm.EXPORTER_PODS)}}}'
        if pod == "pod":
            series = (
                f'({series} unless on (namespace, pod) gpuquota:series_activity:ratio{{exported_pod!=""}})'
            )
        else:
            series = _copy(_copy(series, "namespace", namespace), "pod", pod)
        branches.append(f"max by ({DEVICE}, namespace, pod) ({series})")
        others += f'{pod}="",'
    return _or(branches)


def recording_rules() -> dict[str, str]:
    """In the order in which they depend on each other."""
    activity, share = "gpuquota:pod_activity:ratio", "gpuquota:pod_share:gpus"
    each = f"max by ({DEVICE}) (gpuquota:device_share:gpus) / count by ({DEVICE}) ({activity})"
    work = "gpuquota:device_activity:ratio * gpuquota:device_share:gpus"
    below = f"{UsageSettings().idle_below:g}"
    busy = f"max_over_time(gpuquota:device_other_work:ratio[5m]) >= {below}"
    quiet = f"(max_over_time({activity}[5m]) < {below} unless on ({DEVICE}) {busy})"
    return {
        "gpuquota:series_engine:ratio": _usual_labels(_readings(dcgm.ENGINE)),
        "gpuquota:series_util:ratio": _usual_labels(_readings(dcgm.UTIL)),
        "gpuquota:device_other_work:ratio": _other_work(),
        "gpuquota:series_activity:ratio": _raw_activity(),
        "gpuquota:device_activity:ratio": _devices(),
        "gpuquota:device_share:gpus": _shares(),
        "gpuquota:card_utilisation:ratio": _copy(f"sum by (UUID, gpu_node) ({work})", "node", "gpu_node"),
        "gpuquota:node_utilisation:ratio": "avg by (node) (gpuquota:card_utilisation:ratio)",
        "gpuquota:cluster_utilisation:ratio": "avg(gpuquota:card_utilisation:ratio)",
        activity: _holders(),
        share: f"{activity} * 0 + on ({DEVICE}) group_left () ({each})",
        "gpuquota:namespace_measured:gpus": f"sum by (namespace) ({share})",
        "gpuquota:namespace_working:gpus": f"sum by (namespace) ({share} * {activity})",
        "gpuquota:namespace_quiet:gpus": f"sum by (namespace) ({share} and {quiet})",
        "gpuquota:namespace_utilisation:ratio": "gpuquota:namespace_working:gpus / gpuquota:namespace_measured:gpus",
        "gpuquota:budget_used:ratio": (
            "max by (policy, namespace) (gpuquota_used_gpus) / (max by (policy, namespace) (gpuquota_budget_gpus) > 0)"
        ),
        "gpuquota:team_budget_used:ratio": (
            "max by (policy) (gpuquota_team_used_gpus) / (max by (policy) (gpuquota_team_budget_gpus) > 0)"
        ),
    }


def _alert(name: str, expression: str, lasting: str, severity: str, summary: str, description: str) -> dict:
    annotations = {
        "summary": summary,
        "description": description,
        "runbook": f"docs/alerts.md#{name.lower()}",
    }
    return {
        "alert": name,
        "expr": expression,
        "for": lasting,
        "labels": {"severity": severity},
        "annotations": annotations,
    }


def _finding(code: str, summary: str) -> dict:
    expression = f'max by (namespace) (gpuquota_namespace_findings{{code="{code}"}}) > 0'
    description = "Run `gpuquota audit -n {{ $labels.namespace }}` for the quota and the fix."
    return _alert(f"GPUQuota{code}", expression, "15m", "warning", summary, description)


def alerts() -> list[dict]:
    # Over five minutes, so that a change of leader does not restart a wait of hours.
    held = 'max by (policy, namespace) (max_over_time(gpuquota_used_gpus{dimension="compute"}[5m]))'
    full = (
        f"({held} and max_over_time(gpuquota:budget_used:ratio[5m]) >= {FULL}\n"
        f"or {held} and on (policy) max_over_time(gpuquota:team_budget_used:ratio[5m]) >= {FULL})"
    )
    return [
        _finding("DeadKey", "A quota in {{ $labels.namespace }} has a GPU key that limits nothing."),
        _finding(
            "UncappedResource", "{{ $labels.namespace }} can take GPUs under a name that no quota counts."
        ),
        _finding(
            "StaleKey", "A quota in {{ $labels.namespace }} has stopped moving while GPU pods keep arriving."
        ),
        _alert(
            "GPUBudgetNearlyFull",
            f"gpuquota:budget_used:ratio >= {FULL}",
            "30m",
            "info",
            "{{ $labels.namespace }} holds {{ $value | humanizePercentage }} of its GPU budget.",
            "Run `gpuquota status -n {{ $labels.namespace }}` to see what still fits.",
        ),
        _alert(
            "GPUTeamBudgetNearlyFull",
            f"gpuquota:team_budget_used:ratio >= {FULL}",
            "30m",
            "info",
            "The team of {{ $labels.policy }} holds {{ $value | humanizePercentage }} of its GPU budget.",
            "Run `gpuquota status` to see which namespaces hold it.",
        ),
        _alert(
            "GPUBudgetExceeded",
            'max by (namespace) (max_over_time(gpuquota_namespace_findings{code="OverBudget",namespace!=""}[5m])) > 0',
            "1h",
            "warning",
            "{{ $labels.namespace }} stays over its GPU budget.",
            "A pod that ends is not replaced. Run `gpuquota status -n {{ $labels.namespace }}`.",
        ),
        _alert(
            "GPUTeamBudgetExceeded",
            # Shares such as 1/7 are rounded in a metric.
            "max by (policy) (max_over_time(gpuquota_team_used_gpus[5m]))\n"
            "> max by (policy) (max_over_time(gpuquota_team_budget_gpus[5m])) + 1e-6\n"
            "unless on (policy) max_over_time(gpuquota_policy_warn_only[5m])",
            "1h",
            "warning",
            "The team of {{ $labels.policy }} stays over its GPU budget.",
            "A pod that ends is not replaced. Run `gpuquota status`.",
        ),
        _alert(
            "GPUServiceRefused",
            "max by (namespace, kind, workload) (max_over_time(gpuquota_refused_pods[5m])) > 0",
            "15m",
            "warning",
            "{{ $labels.kind }} {{ $labels.workload }} in {{ $labels.namespace }} lacks pods that a GPU limit refuses.",
            "Run `gpuquota why {{ $labels.kind | toLower }}/{{ $labels.workload }} -n {{ $labels.namespace }}`.",
        ),
        _alert(
            "GPUReclaimAwaitsApproval",
            "max by (namespace) (max_over_time(gpuquota_reclaims_awaiting_approval[5m])) > 0",
            "1h",
            "warning",
            "A workload in {{ $labels.namespace }} keeps its GPUs until someone approves its stop.",
            "Run `gpuquota reclaim list -n {{ $labels.namespace }} -o wide` for the evidence.",
        ),
        _alert(
            "GPUBudgetFullButIdle",
            f"{full}\n<= on (namespace) group_left () 2 * gpuquota:namespace_quiet:gpus > 0",
            "4h",
            "warning",
            "{{ $labels.namespace }} is out of GPU budget, and half its GPUs or more do no work.",
            "Run `gpuquota usage -n {{ $labels.namespace }}` for the pods and their owners.",
        ),
        _alert(
            "GPUHoursRunningOut",
            # A pause between two jobs does not clear it.
            "max by (policy, namespace) (max_over_time(gpuquota_hours_running_out[5m])) == 1",
            "15m",
            "warning",
            'The GPU-hours of {{ or $labels.namespace "the team" }} under {{ $labels.policy }} are running out.',
            "`gpuquota status` shows what is left and when it runs out. `gpuquota grant` adds more.",
        ),
        _alert(
            "GPUQuotaEnforcementLost",
            "max by (policy) (gpuquota_policy_enforced) == 0 unless on (policy) gpuquota_policy_warn_only",
            "5m",
            "critical",
            "The policy {{ $labels.policy }} is not being enforced.",
            "Its Enforced condition says why: `kubectl describe gpuquotapolicy {{ $labels.policy }}`.",
        ),
        _alert(
            "GPULedgerBehind",
            "max(gpuquota_ledger_lag_seconds) > 300",
            "10m",
            "critical",
            "The ledger of GPU-hours is not being written.",
            "The leader's log gives the cause. Restarting it loses what it could not write.",
        ),
        _alert(
            "GPUQuotaOperatorDown",
            "absent(gpuquota_leader == 1 and gpuquota_ready == 1)",
            "5m",
            "critical",
            "No replica of gpuquota is leading and ready.",
            "Existing budgets still hold. New namespaces, GPU names and policy changes wait.",
        ),
        _alert(
            "GPUQuotaUsageUnknown",
            "max(gpuquota_usage_up) == 0",
            "30m",
            "warning",
            "gpuquota cannot read GPU telemetry from Prometheus.",
            "Enforcement is not affected. The leader's log gives the cause.",
        ),
    ]


def files() -> dict[str, str]:
    metadata = {"name": "gpuquota", "labels": LABELS}
    groups = [
        {
            "name": "gpuquota.rules",
            "rules": [{"record": name, "expr": each} for name, each in recording_rules().items()],
        },
        {"name": "gpuquota.alerts", "rules": alerts()},
    ]
    operator = {"apiVersion": "monitoring.coreos.com/v1"}
    # Without honorLabels, `namespace` would name the operator's own.
    endpoint = {"port": "metrics", "path": "/metrics", "interval": "30s", "honorLabels": True}
    monitor = {"selector": {"matchLabels": LABELS}, "endpoints": [endpoint]}
    dashboard = {
        "name": "gpuquota-dashboard",
        "files": ["gpuquota.json=dashboard.json"],
        "options": {"disableNameSuffixHash": True, "labels": {**LABELS, "grafana_dashboard": "1"}},
    }
    contents = {
        "rules.yaml": {"groups": groups},
        "prometheusrule.yaml": {
            **operator,
            "kind": "PrometheusRule",
            "metadata": metadata,
            "spec": {"groups": groups},
        },
        "servicemonitor.yaml": {**operator, "kind": "ServiceMonitor", "metadata": metadata, "spec": monitor},
        "kustomization.yaml": {
            "apiVersion": "kustomize.config.k8s.io/v1beta1",
            "kind": "Kustomization",
            "namespace": SYSTEM_NAMESPACE,
            "resources": ["prometheusrule.yaml", "servicemonitor.yaml"],
            "configMapGenerator": [dashboard],
        },
    }
    return {f"{FOLDER}/{name}": HEADER + as_yaml([content]) for name, content in contents.items()}
