"""Traces recorded from real frameworks."""

import random
import shlex
import subprocess
import sys
from itertools import product

import pytest
from msgspec import structs

from monitor import dialects, files
from monitor.dialects.attributes import may_be_own
from monitor.rebuild import rebuild_all
from monitor.scoring import score
from monitor.span import LogRecord, Span
from tests.support import recordings
from tests.support.spans import MS, PLAIN, cut_to, moved

TOOLWATCH = shlex.join([sys.executable, "-m", "monitor"])


@pytest.fixture(scope="module")
def captures(shared):
    return recordings.captures(shared)


@pytest.fixture(scope="module", params=["captures", "cases", "recordings"])
def traces(request):
    if request.param == "recordings":
        return recordings.recordings()
    return getattr(recordings, request.param)(request.getfixturevalue("shared"))


def test_every_case_from_a_bug_report_is_read_right(shared):
    cases = shared / "cases" / "reading"
    command = [sys.executable, shared / "tools" / "score-cases", cases, "--command", TOOLWATCH]
    done = subprocess.run(command, capture_output=True, text=True)

    total = len(list(cases.glob("*/expected.json")))
    assert (done.returncode, done.stdout) == (0, f"{total}/{total} cases right\n"), done.stderr


def test_every_capture_has_the_right_calls_content_and_findings(shared, tmp_path):
    # The scorer starts `eval` once for each folder, so a few folders of mixed stacks are quicker, and harder.
    folders = sorted(path.parent for path in (shared / "captures").glob("*/*/expected.json"))
    for number, folder in enumerate(folders):
        link = tmp_path / str(number % 6) / f"{folder.parent.name}-{folder.name}"
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(folder)
    command = [sys.executable, shared / "tools" / "score-captures", tmp_path, "--verbose"]
    done = subprocess.run([*command, "--command", TOOLWATCH], capture_output=True, text=True)

    right = f"{len(folders)}/{len(folders)}"
    assert done.stdout == f"calls {right}, content {right}, findings {right}\n", done.stderr


def as_received(record):
    if isinstance(record, LogRecord):
        return record if dialects.is_agent_log(record.event.name) else None
    if not dialects.ACTIVITY_KEYS.isdisjoint(record.attributes):
        return record
    keys = dialects.link_keys(PLAIN) | set(filter(may_be_own, record.attributes) if record.is_local_root else ())
    kept = {key: value for key, value in record.attributes.items() if key in keys}
    return structs.replace(record, attributes=kept, dropped_attributes=0, events=(), scope="", resource={})


def test_links_give_the_same_trajectories_as_whole_spans(traces):
    for folder, records in traces.items():
        assert rebuild_all(filter(None, map(as_received, records)), PLAIN) == rebuild_all(records, PLAIN), folder


def test_no_instrumentations_attribute_is_taken_for_the_applications(captures):
    runs = [run for records in captures.values() for run in rebuild_all(records, PLAIN)]
    assert {key for run in runs for key in run.attributes} == {"service.name"}
    assert {run.environment for run in runs} == {None, "default"}  # OpenLIT's.


def test_order_and_repeats_change_nothing(traces):
    shuffle = random.Random(0).shuffle
    for folder, records in traces.items():
        mixed = records * 2
        shuffle(mixed)
        assert rebuild_all(mixed, PLAIN) == rebuild_all(records, PLAIN), folder


@pytest.mark.parametrize("limit", [100, 777])
def test_a_length_limit_never_flags_a_run_or_silently_hides_a_call(captures, limit):
    def flags(runs):
        return {finding.check for run in runs for finding in score(run, ()).findings if finding.severity == "flag"}

    for folder, records in captures.items():
        if folder.name != "truncated":
            whole = rebuild_all(records, PLAIN)
            cut = rebuild_all([cut_to(limit, r) if isinstance(r, Span) else r for r in records], PLAIN)
            calls, calls_left = (sum(len(run.calls) for run in runs) for runs in (whole, cut))
            assert flags(cut) <= flags(whole), folder
            assert calls_left == calls or (calls_left < calls and any(run.hides_calls for run in cut)), folder


@pytest.mark.parametrize("stack", ["openai_agents_openinference", "openai_agents_otel_v2"])
def test_a_wrong_clock_never_swaps_a_call_with_a_handoff(shared, captures, stack):
    spans = captures[shared / "captures" / stack / "handoff"]
    for at, shift in product(range(len(spans)), (-150 * MS, 150 * MS)):
        (run,) = rebuild_all([*spans[:at], moved(spans[at], shift), *spans[at + 1 :]], PLAIN)
        assert sorted(call.tool for call in run.calls) == ["check_order", "issue_refund", "lookup_policy"]


def test_moving_any_spans_clock_gives_the_same_calls_or_a_new_gap(traces):
    def calls(runs):
        return sorted(repr((call.tool, call.args)) for run in runs for call in run.calls)

    def gaps(runs):
        return {gap.kind for run in runs for gap in run.gaps}

    chance = random.Random(0)
    for folder, records in traces.items():
        whole = rebuild_all(records, PLAIN)
        for at, span in enumerate(records):
            if isinstance(span, Span):
                most = chance.choice((300, 5000))  # Small shifts reorder steps without leaving their parent's time.
                shift = chance.randint(-most, most) * MS
                runs = rebuild_all([*records[:at], moved(span, shift), *records[at + 1 :]], PLAIN)
                assert calls(runs) == calls(whole) or gaps(runs) - gaps(whole), (folder, span.name, shift)


@pytest.mark.parametrize("name", ["jaeger.json", "tempo.json"])
def test_exports_of_a_doubly_instrumented_agent(shared, name):
    (run,) = files.load([shared / "exports" / name], PLAIN, on_problem=pytest.fail)

    assert [(call.tool, call.status) for call in run.calls] == [("helm_list_releases", "ok")]
    assert (len(run.user_messages), run.gaps) == (1, ())
    assert [message.kind for message in run.messages] == ["user", "call", "agent"]
    assert run.answer == run.messages[-1].text
