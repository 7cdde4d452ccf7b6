"""The metrics that the code defines."""

import importlib
import pkgutil

from prometheus_client import REGISTRY

import monitor.drift.live
import monitor.feedback.delivery
import monitor.history.metrics
import monitor.judge.live
import monitor.metrics
import monitor.roles
import monitor.runtime
from monitor.judge.live import metrics as judge
from monitor.judge.live.calibration import Report
from monitor.review import reopened
from monitor.roles import alerting


def metric_families():
    """The type and the labels of each, by name."""
    for package in (monitor.metrics, monitor.roles, monitor.runtime, monitor.drift.live, monitor.judge.live):
        for module in pkgutil.iter_modules(package.__path__):
            importlib.import_module(f"{package.__name__}.{module.name}")
    # These gauges exist once they have been shown, even with nothing in them.
    reopened.show(())
    alerting.show_pages(())
    judge.show_judges((), "", scripted=False)
    judge.show_calibration(Report(agreements=(), pass_rates=(), reviewers=()))
    return {
        family.name: (family.type, set(getattr(collector, "_labelnames", None) or getattr(family, "_labelnames", ())))
        for collector in list(REGISTRY._collector_to_names)
        for family in collector.collect()
        if family.name.startswith("toolwatch_")
    }
