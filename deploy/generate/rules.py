"""Rules for Prometheus, and the same alerts in the form of Grafana's file provisioning."""

from typing import Any

from deploy.generate.source import RUNBOOK_URL, TOOLWATCH_URL, filled, narrowed

_Alert = dict[str, Any]

_FORMATS = {"percent": 'printf "%.2g" | humanizePercentage', "count": 'printf "%.0f"', "duration": "humanizeDuration"}
_PHRASES = {
    "direction": "{{ if lt $value $before }}down{{ else }}up{{ end }}",
    "in_environment": "{{ with $labels.environment }} in {{ . }}{{ end }}",
    "and_environment": "{{ with $labels.environment }}&environment={{ . | urlquery }}{{ end }}",
}
# topk leaves one owner for an agent while replicas disagree, as they do for a moment when a rubric changes.
_OWNERS = "topk by (agent) (1, max by (agent, owner) (last_over_time(toolwatch_owner_info[3m])))"


def recording(source: dict[str, Any]) -> dict[str, Any]:
    def rules(group: dict[str, Any]) -> list[dict[str, str]]:
        return [rule | {"expr": narrowed(rule["expr"])} for rule in group["rules"]]

    return {"groups": [group | {"rules": rules(group)} for group in source["groups"]]}


def for_prometheus(groups: dict[str, list[_Alert]]) -> dict[str, Any]:
    return {"groups": [{"name": name, "rules": list(map(_prometheus_rule, alerts))} for name, alerts in groups.items()]}


def for_grafana(groups: dict[str, list[_Alert]]) -> dict[str, Any]:
    return {
        "apiVersion": 1,
        "groups": [
            {"orgId": 1, "name": name, "folder": "Toolwatch", "interval": "30s", "rules": [*map(_grafana_rule, alerts)]}
            for name, alerts in groups.items()
        ],
    }


def _with_owner(alert: _Alert) -> str:
    """The alert's query, with the label `owner` on the series of each agent that has one."""
    query: str = alert["expr"].strip()
    if "{agent}" not in alert["summary"] or "owner" in alert.get("from_series", ()):
        return query
    return f"({query})\n* on (agent) group_left (owner) {_OWNERS}\nor on (agent)\n({query})"


def _prometheus_rule(alert: _Alert) -> dict[str, Any]:
    preamble = ""
    if before := alert.get("before"):
        # %q quotes a label's value, which came from a trace, so that it stays a value.
        query = narrowed(f"max({before['expr']})", *(f"{name}=%q" for name in before["by"]))
        labels = " ".join(f"$labels.{name}" for name in before["by"])
        preamble = f"{{{{ $before := printf `{query}` {labels} | query | first | value }}}}"
    return {"alert": alert["name"], "expr": narrowed(_with_owner(alert)), **_common(alert, preamble)}


def _grafana_rule(alert: _Alert) -> dict[str, Any]:
    # Grafana's templates cannot run a query. They get each query's value for the labels of the alert.
    queries, preamble = {"A": _with_owner(alert)}, "{{ $value := $values.A.Value }}"
    if before := alert.get("before"):
        queries["B"] = f"max by ({', '.join(before['by'])}) ({before['expr']})"
        preamble += "{{ $before := $values.B.Value }}"
    data = [
        _grafana_node(name, "prometheus", expr=narrowed(query), instant=True, range=False)
        for name, query in queries.items()
    ]
    # Grafana takes 0 for "fine". As in Prometheus, any series must fire, even a tool that is now used in 0% of runs.
    data.append(_grafana_node("C", "__expr__", type="math", expression="is_number($A) || is_inf($A)"))
    return {
        "uid": f"toolwatch-{alert['name'].removeprefix('Toolwatch')}",
        "title": alert["name"],
        "condition": "C",
        "data": data,
        "noDataState": "OK",
        "execErrState": "Error",
        **_common(alert, preamble if "{value" in alert["summary"] else ""),
    }


def _grafana_node(name: str, datasource: str, **model: object) -> dict[str, Any]:
    window = {"from": 600, "to": 0}
    return {"refId": name, "datasourceUid": datasource, "relativeTimeRange": window, "model": {"refId": name, **model}}


def _common(alert: _Alert, preamble: str) -> dict[str, Any]:
    return {
        "for": alert.get("for", "0s"),
        "labels": {} if "severity" in alert.get("from_series", ()) else {"severity": alert["severity"]},
        "annotations": {
            "summary": preamble + filled(alert["summary"], _action),
            "runs_url": TOOLWATCH_URL + filled(alert["link"], _in_link),
            "runbook_url": f"{RUNBOOK_URL}#{alert['name'].lower()}",
        },
    }


def _in_link(placeholder: str) -> str:
    return _PHRASES.get(placeholder, f"{{{{ $labels.{placeholder} | urlquery }}}}")


def _action(placeholder: str) -> str:
    if placeholder in _PHRASES:
        return _PHRASES[placeholder]
    name, _, shown_as = placeholder.partition(":")
    return f"{{{{ ${name} | {_FORMATS[shown_as]} }}}}" if shown_as else f"{{{{ $labels.{name} }}}}"
