"""Dashboards, built with Grafana's own SDK."""

import json
from itertools import count
from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models

from deploy.generate.source import TOOLWATCH_URL, filled, narrowed

_DATASOURCE = models.DataSourceRef(type_val="prometheus", uid="${datasource}")
_AGENT = 'agent=~"$agent"'
_WHO = f'{_AGENT}, version=~"$version", environment=~"$environment"'
_GRID_WIDTH = 24


def build(name: str, source: dict[str, Any]) -> Any:
    siblings = dashboard.DashboardLink("Toolwatch").type(models.DashboardLinkType.DASHBOARDS).tags(["toolwatch"])
    board = (
        dashboard.Dashboard(source["title"])
        .uid(f"toolwatch-{name}")
        .tags(["toolwatch"])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(siblings.keep_time(True))
        .link(dashboard.DashboardLink("Review queue").url(f"{TOOLWATCH_URL}/queue").target_blank(True))
        .with_variable(dashboard.DatasourceVariable("datasource").id("datasource").type("prometheus"))
        .with_variable(_variable("agent", "toolwatch_trajectories_total"))
        .with_variable(_variable("version", f"toolwatch_trajectories_total{{{_AGENT}}}"))
        .with_variable(_variable("environment", f"toolwatch_trajectories_total{{{_AGENT}}}"))
    )
    ids = count(1)
    for title, panels in source["rows"].items():
        board.with_row(dashboard.Row(title).id(next(ids)))
        across = 3 if len(panels) % 3 == 0 else 2
        for panel in panels:
            board.with_panel(_panel(panel).id(next(ids)).span(_GRID_WIDTH // across).height(8))
    return json.loads(JSONEncoder().encode(board.build()))


def _variable(label: str, selector: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .id(label)  # The SDK gives every variable the same id, and Grafana 10 keeps one variable for each id.
        .datasource(_DATASOURCE)
        .query(f"label_values({narrowed(selector)}, {label})")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(models.VariableOption(text="All", value="$__all"))
    )


def _panel(source: dict[str, Any]) -> stat.Panel | timeseries.Panel:
    panel = _stat() if source.get("kind") == "stat" else _time_series()
    panel.title(source["title"]).description(source["about"]).datasource(_DATASOURCE).unit(source["unit"]).min(0)
    panel.color_scheme(dashboard.FieldColor().mode(models.FieldColorModeId.PALETTE_CLASSIC))
    for name, (legend, query) in zip(ascii_uppercase, source["show"].items(), strict=False):
        target = prometheus.Dataquery().ref_id(name).expr(narrowed(query.replace("WHO", _WHO).replace("AGENT", _AGENT)))
        target.legend_format(filled(legend, lambda label: f"{{{{{label}}}}}"))
        panel.with_target(target.instant() if isinstance(panel, stat.Panel) else target.range())
    if "empty" in source:
        panel.no_value(source["empty"])
    if "link" in source:
        url = TOOLWATCH_URL + filled(source["link"], lambda label: f"${{__field.labels.{label}:percentencode}}")
        panel.data_links([dashboard.DashboardLink("Open in Toolwatch").url(url).target_blank(True)])
    return panel


def _stat() -> stat.Panel:
    latest = common.ReduceDataOptions().calcs(["lastNotNull"])
    return stat.Panel().reduce_options(latest).text_mode(styles.BigValueTextMode.VALUE_AND_NAME)


def _time_series() -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).display_mode(styles.LegendDisplayMode.LIST)
    tooltip = common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI).sort(styles.SortOrder.DESCENDING)
    return timeseries.Panel().legend(legend.placement(styles.LegendPlacement.BOTTOM)).tooltip(tooltip)
