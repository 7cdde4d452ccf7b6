"""Drafts from the demo agent's real spans."""

from random import Random

import pytest
from click.testing import CliRunner
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import monitor
from monitor.cli import main
from monitor.demo.conversations import Conversation
from monitor.demo.traffic import BAD, GOOD, INSTRUCTIONS
from monitor.drafting.trial import try_rule
from tests.support.scoring import rubric


def export(path, version, conversations):
    provider, spans = TracerProvider(resource=Resource({"service.version": version})), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    random = Random(0)
    for minute in range(conversations):
        start_ns = (1_750_000_000 + 60 * minute) * 10**9
        Conversation(provider.get_tracer("demo"), random, start_ns, INSTRUCTIONS[version]).play()
    path.write_bytes(encode_spans(spans.get_finished_spans()).SerializeToString())
    return path


def test_the_first_version_teaches_the_rule_that_the_second_breaks(tmp_path):
    first, second = export(tmp_path / "first.pb", GOOD, 120), export(tmp_path / "second.pb", BAD, 60)

    drafted = CliRunner().invoke(main, ["rubric", "draft", str(first), "--agent", "support"]).stdout

    (rule,) = (r for r in rubric(drafted).rules if (r.call, r.requires) == (("issue_refund",), ("lookup_policy",)))
    before, after = (try_rule(rule, monitor.load(file)) for file in (first, second))
    assert before.fired / before.applied < 0.05
    assert after.fired / after.applied == pytest.approx(0.4, abs=0.2), "the script skips the policy that often"
