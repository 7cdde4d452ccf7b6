"""A run's environment, and the attributes that its application set."""

import json

import pytest

from tests.support import traces
from tests.support.pipeline import Pipeline
from tests.support.spans import Trace


def run_with(on_top=None, resource=None):
    trace = Trace()
    trace.tool(trace.agent(more=on_top, resource=resource or {}), "search")
    return trace.run()


@pytest.mark.parametrize(
    "written",
    [
        {"tenant": "acme", "prompt": 7, "tags": ["beta", "eu"]},
        {"metadata": {"tenant": "acme", "prompt": 7, "thread_id": "t", "ls_provider": "x"}, "tag.tags": ["beta", "eu"]},
        {"langsmith.metadata.tenant": "acme", "langsmith.metadata.prompt": 7, "langsmith.span.tags": "beta, eu"},
        {
            "langfuse.trace.metadata.tenant": '"acme"',
            "langfuse.observation.metadata.prompt": "7",
            "langfuse.trace.tags": ["beta", "seq:step:1", "eu"],
        },
        {f"traceloop.association.properties.{key}": value for key, value in (("tenant", "acme"), ("prompt", 7))}
        | {"logfire.tags": ["beta", "eu"]},
        {
            "ai.telemetry.metadata.tenant": "acme",
            "ai.settings.context.prompt": 7,
            "ai.telemetry.metadata.tags": "beta,eu",
        },
    ],
)
def test_metadata_and_tags_read_the_same_from_every_framework(written):
    assert run_with(written).attributes == {"tenant": "acme", "prompt": "7", "tag.beta": "true", "tag.eu": "true"}


@pytest.mark.parametrize(
    ("on_top", "resource"),
    [
        ({}, {"deployment.environment.name": "prod", "deployment.environment": "old"}),
        ({}, {"deployment.environment": "prod"}),
        ({"deployment.environment": "default"}, {"deployment.environment.name": "prod"}),
        ({"langfuse.environment": "prod"}, {}),
    ],
)
def test_the_environment_is_read_under_each_of_its_names(on_top, resource):
    run = run_with(on_top, resource)
    assert (run.environment, run.attributes) == ("prod", {})


def test_the_cap_favours_the_span_over_the_resource_and_cuts_no_value():
    resource = {"tenant": "all", "process.command_line": "app --key k"} | {f"k8s.label.{n}": n for n in range(99)}
    kept = run_with({"tenant": "acme", "essay": "x" * 257, "k" * 65: 1, "metadata": "{broken"}, resource).attributes
    assert kept == {"tenant": "acme"} | {f"k8s.label.{n}": str(n) for n in range(31)}


async def test_a_requests_span_gives_its_attributes_to_the_run_and_they_are_stored_redacted(database):
    own = {"tenant": "acme", "app.api_key": "hunter2-hunter2", "owner": "ann@example.com", "http.route": "/chat"}
    request_span = traces.span("POST /chat", own | {"deployment.environment.name": "staging"}, seconds=9)
    pipeline = Pipeline(database)
    await pipeline.send(
        [*traces.run(parent=request_span, attributes={"metadata": {"password": "s3same"}}), request_span]
    )
    [run] = await pipeline.drain()

    assert (run.environment, run.attributes["tenant"]) == ("staging", "acme")
    assert set(run.attributes) == {"password", "tenant", "app.api_key", "owner", "service.name", "service.version"}
    assert not any(secret in json.dumps(run.attributes) for secret in ("hunter2", "ann@", "s3same"))
