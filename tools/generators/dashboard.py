"""The Grafana dashboard in config/monitoring/."""

import json

from tools.generators.monitoring import FOLDER

SOURCE = {"type": "prometheus", "uid": "${datasource}"}
COLUMNS = 24

NAMESPACE = 'namespace=~"$namespace"'
POLICY = 'policy=~"$policy"'
BOTH = f"{POLICY},{NAMESPACE}"
EACH = "{{policy}}/{{namespace}}"


def _panel(
    kind: str,
    title: str,
    width: int,
    queries: dict[str, str],
    unit: str = "none",
    about: str = "",
    absent: str = "unknown",
) -> dict:
    """`queries` are by legend. A limit is drawn dashed, and missing data as a gap, never as 0."""
    dashed = {"id": "custom.lineStyle", "value": {"fill": "dash", "dash": [10, 10]}}
    limits = {"matcher": {"id": "byRegexp", "options": "/ (budget|allowance)$/"}, "properties": [dashed]}
    defaults = {"unit": unit, "min": 0, "noValue": absent, **({"max": 1} if unit == "percentunit" else {})}
    graph = kind == "timeseries"
    return {
        "type": kind,
        "title": title,
        "description": about,
        "datasource": SOURCE,
        "gridPos": {"w": width, "h": 8 if graph else 4},
        "fieldConfig": {"defaults": defaults, "overrides": [limits] if graph else []},
        "options": {} if graph else {"colorMode": "none", "graphMode": "none"},
        "targets": [
            {
                "refId": chr(ord("A") + number),
                "expr": query,
                "legendFormat": legend,
                "instant": not graph,
                "range": graph,
            }
            for number, (legend, query) in enumerate(queries.items())
        ],
    }


def _stat(title: str, query: str, unit: str = "none") -> dict:
    return _panel("stat", title, 6, {title: query}, unit)


def _graph(title: str, queries: dict[str, str], unit: str = "none", about: str = "") -> dict:
    return _panel("timeseries", title, 12, queries, unit, about)


def _by_model(figure: str) -> str:
    return f"max by (policy, namespace, model) (gpuquota_model_{figure}_gpus{{{BOTH}}})"


def _sections() -> dict[str, list[dict]]:
    used = f"max by (policy, namespace) (gpuquota_used_gpus{{{BOTH}}})"
    allowance = f"max by (policy, namespace) (gpuquota_allowance_gpus{{{BOTH}}})"
    reconciles = "rate(gpuquota_reconcile_seconds_bucket[$__rate_interval])"

    def hours(name: str) -> str:
        return f'max by (policy, namespace) (gpuquota_hours_{name}{{{POLICY},namespace=~"$namespace|"}})'

    larger = "In physical GPUs: the larger of compute and memory."
    return {
        "Overview": [
            _stat("Replicas ready", "sum(gpuquota_ready)"),
            _stat("Policies not enforced", "sum(1 - max by (policy) (gpuquota_policy_enforced))"),
            _stat("Findings", "sum(max by (code) (gpuquota_findings))"),
            _stat("Fleet utilisation", "gpuquota:cluster_utilisation:ratio", "percentunit"),
        ],
        "Budgets": [
            _graph(
                "Use and budget",
                {
                    f"{EACH} use": used,
                    f"{EACH} budget": f"max by (policy, namespace) (gpuquota_budget_gpus{{{BOTH}}})",
                },
                about=larger,
            ),
            _graph("Budget in use", {EACH: f"gpuquota:budget_used:ratio{{{BOTH}}}"}, "percentunit"),
        ],
        "Team budgets": [
            _graph(
                "Team total",
                {
                    "{{policy}} use": f"max by (policy) (gpuquota_team_used_gpus{{{POLICY}}})",
                    "{{policy}} budget": f"max by (policy) (gpuquota_team_budget_gpus{{{POLICY}}})",
                },
                about=larger,
            ),
            _graph(
                "Use and allowance of each namespace",
                {f"{EACH} use": f"{used} and {allowance}", f"{EACH} allowance": allowance},
                about="Allowance is the part of the team's budget that a namespace may hold right now.",
            ),
        ],
        "Models": [
            _graph(
                "Use and cap by model",
                {
                    f"{EACH} {{{{model}}}} use": _by_model("used"),
                    f"{EACH} {{{{model}}}} cap": _by_model("budget"),
                },
            ),
            _graph(
                "Free by model",
                {f"{EACH} {{{{model}}}}": _by_model("room")},
                about="How many more GPUs of a model would be admitted, under its cap and the whole budget.",
            ),
        ],
        "GPU-hours": [
            _graph(
                "Spent and allowed in this period",
                {f"{EACH} spent": hours("spent"), f"{EACH} budget": hours("allowed")},
                about="A team's line names no namespace. The budget has grants added, and a carried overspend taken off.",
            ),
            _graph("Hours left", {EACH: hours("left")}),
            _panel(
                "stat",
                "They run out at this pace",
                COLUMNS,
                {EACH: f"1000 * {hours('run_out_timestamp_seconds')}"},
                "dateTimeAsLocal",
                "If what runs now goes on. Hours that last their period, or have run out, are not listed.",
                absent="not in this period",
            ),
        ],
        "Work": [
            _graph(
                "GPUs allocated and working",
                {
                    "{{namespace}} allocated": f"gpuquota:namespace_measured:gpus{{{NAMESPACE}}}",
                    "{{namespace}} working": f"gpuquota:namespace_working:gpus{{{NAMESPACE}}}",
                },
                about="Only GPUs that dcgm-exporter measures and attributes to a pod.",
            ),
            _graph(
                "GPUs with no work for 5 minutes",
                {"{{namespace}}": f"gpuquota:namespace_quiet:gpus{{{NAMESPACE}}}"},
                about="No metric shows work on them, the video encoder's and decoder's included.",
            ),
            _graph(
                "Utilisation by namespace",
                {"{{namespace}}": f"gpuquota:namespace_utilisation:ratio{{{NAMESPACE}}}"},
                "percentunit",
            ),
            _graph(
                "Utilisation by node",
                {"{{node}}": "gpuquota:node_utilisation:ratio"},
                "percentunit",
                "The mean over physical cards. A MIG card is its instances, weighted by their slices.",
            ),
        ],
        "Operator": [
            _graph("Findings by code", {"{{code}}": "max by (code) (gpuquota_findings) > 0"}),
            _graph(
                "GPU names on offer", {"{{resource}}": "max by (resource, kind) (gpuquota_resource_offered)"}
            ),
            _graph(
                "Writes",
                {
                    "{{kind}} {{result}}": "sum by (kind, result) (rate(gpuquota_writes_total[$__rate_interval]))"
                },
                "ops",
            ),
            _graph(
                "Reconcile time",
                {"p99": f"histogram_quantile(0.99, sum by (le) ({reconciles}))"},
                "s",
            ),
        ],
    }


def _panels() -> list[dict]:
    placed, y = [], 0
    for title, panels in _sections().items():
        x = 0
        for panel in [{"type": "row", "title": title, "gridPos": {"w": COLUMNS, "h": 1}}, *panels]:
            size = panel["gridPos"]
            placed.append(panel | {"id": len(placed) + 1, "gridPos": size | {"x": x, "y": y}})
            x = (x + size["w"]) % COLUMNS
            y += 0 if x else size["h"]
    return placed


def _variable(name: str, series: str) -> dict:
    every = {
        "includeAll": True,
        "allValue": ".*",
        "multi": True,
        "current": {"text": "All", "value": "$__all"},
    }
    query = f"label_values({series}, {name})"
    return {
        "name": name,
        "type": "query",
        "datasource": SOURCE,
        "query": query,
        "refresh": 2,
        "sort": 1,
        **every,
    }


def files() -> dict[str, str]:
    variables = [
        {"name": "datasource", "type": "datasource", "query": "prometheus"},
        _variable("policy", "gpuquota_policy_condition"),
        _variable("namespace", "gpuquota_used_gpus"),
    ]
    dashboard = {
        "uid": "gpuquota",
        "title": "gpuquota",
        "description": "Generated by `make generate`.",
        "schemaVersion": 39,
        "time": {"from": "now-24h", "to": "now"},
        "refresh": "1m",
        "templating": {"list": variables},
        "panels": _panels(),
    }
    return {f"{FOLDER}/dashboard.json": json.dumps(dashboard, indent=2) + "\n"}
