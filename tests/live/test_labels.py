import pytest
from prometheus_client import REGISTRY, CollectorRegistry, Counter

from monitor.metrics import evaluate, labels
from monitor.metrics.labels import MetricLabels
from monitor.trajectory import Call, Tool, Trajectory


def calls_by_tool(agent):
    totals = {}
    for sample in next(iter(evaluate.CALLS.collect())).samples:
        if sample.labels["agent"] == agent:
            totals[sample.labels["tool"]] = totals.get(sample.labels["tool"], 0) + sample.value
    return totals


def test_invented_tool_names_are_capped_and_a_real_tool_keeps_its_label():
    def run(tool):
        return Trajectory(id=tool, agent="inventive", tools=(Tool(name="real"),), calls=(Call(tool=tool),))

    evaluate.count([run(f"invented_{number}") for number in range(10_000)], [])
    evaluate.count([run("real")], [])

    totals = calls_by_tool("inventive")
    assert len(totals) == labels.MOST_UNDECLARED_TOOLS + 2
    assert (sum(totals.values()), totals["real"]) == (10_001, 1)


def test_a_series_exists_at_zero_before_its_first_event():
    evaluate.count([Trajectory(id="1", agent="calm", version="1")], [])
    who = {"agent": "calm", "version": "1", "environment": ""}
    assert REGISTRY.get_sample_value("toolwatch_findings_total", who | {"check": "run_failed"}) == 0
    assert REGISTRY.get_sample_value("toolwatch_trajectories_total", who | {"flagged": "true"}) == 0


def test_retired_versions_give_their_places_back():
    now, registry = [0], CollectorRegistry()
    places = MetricLabels(lambda: now[0])
    counter = places.track(Counter("runs", "", ["agent", "version"], registry=registry))
    for version in range(labels.MOST_VERSIONS):
        counter.labels(*places.of("support", f"v{version}")).inc()
    assert places.of("support", "new") == ("support", "other")

    now[0] += labels.RETIRED_AFTER_SECONDS + 1
    assert places.of("support", "new") == ("support", "new")
    assert registry.get_sample_value("runs_total", {"agent": "support", "version": "v0"}) is None


def test_agents_are_capped_and_their_names_stay_short_printable_text():
    places = MetricLabels()
    assert places.of("a\n\x1b[31m" + "b" * 500, None) == ("a\ufffd\ufffd[31m" + "b" * 93, "unknown")
    assert [places.of(f"agent-{number}", "1") for number in range(500)][-1] == ("other", "other")


def test_a_busy_agent_takes_the_place_of_a_junk_name_and_its_series():
    registry, places = CollectorRegistry(), MetricLabels()
    counter = places.track(Counter("runs", "", labels.OF_RUN, registry=registry))
    for number in range(5000):
        counter.labels(*places.of_run(Trajectory(id="", agent=f"junk-{number}"))).inc()
        if number > 100 and number % 100 == 0:
            counter.labels(*places.of_run(Trajectory(id="", agent="real", version="1", environment="prod"))).inc()
    places.retire()
    assert registry.get_sample_value("runs_total", {"agent": "real", "version": "1", "environment": "prod"}) == 46
    assert len({sample.labels["agent"] for sample in next(iter(registry.collect())).samples}) == labels.MOST_AGENTS + 1


def test_production_keeps_its_label_among_many_previews():
    places, names = MetricLabels(), [*(f"pr-{number}" for number in range(50)), *["production"] * 5]
    given = [places.of_run(Trajectory(id="", agent="support", environment=name))[2] for name in names]
    assert (len(set(given)), given[-1]) == (labels.MOST_ENVIRONMENTS + 2, "production")


@pytest.mark.parametrize(("model", "dollars"), [("gpt-4o", 0.0045), ("openai/gpt-4o", 0.0045), ("our-own", None)])
def test_durations_tokens_and_cost_are_counted(model, dollars):
    calls = (Call(tool="scale", status="ok", duration_seconds=2), Call(tool="scale", status="ok"))
    run = Trajectory(
        id="1", agent=model, model=model, calls=calls, duration_seconds=5, input_tokens=1000, output_tokens=200
    )
    evaluate.count([run], [])

    def value(name, **more):
        who = {"agent": model, "version": "unknown", "environment": ""}
        return REGISTRY.get_sample_value(f"toolwatch_{name}", who | more)

    assert (value("run_duration_seconds_sum"), value("tool_duration_seconds_count", tool="scale")) == (5, 1)
    assert (value("run_tokens_total", type="input"), value("run_tokens_total", type="output")) == (1000, 200)
    assert value("run_cost_dollars_total") == pytest.approx(dollars)
