"""Harbor's Agent Trajectory Interchange Format."""

from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec import Struct, field

from monitor.dialects.values import text
from monitor.files.formats import fields
from monitor.trajectory import Json

NAME = "ATIF trajectory"


class _Call(Struct):
    function_name: str
    tool_call_id: str | None = None
    arguments: Json = None


class _Result(Struct):
    source_call_id: str | None = None
    content: Json = None
    subagent_trajectory_ref: Json = None


class _Observation(Struct):
    results: list[_Result] = []


class _Step(Struct):
    source: Literal["system", "user", "agent"]
    message: Json = None
    timestamp: str | None = None
    tool_calls: list[_Call] | None = None
    observation: _Observation | None = None
    is_copied_context: bool | None = None  # Carried over from an earlier trajectory, when its context filled up.

    @property
    def results(self) -> list[_Result]:
        return self.observation.results if self.observation else []


class _Agent(Struct):
    name: str | None = None
    version: str | None = None
    model_name: str | None = None
    tool_definitions: list[Json] | None = None


class _Metrics(Struct):
    total_prompt_tokens: int | None = None
    total_completion_tokens: int | None = None


class _Trajectory(Struct):
    steps: list[_Step]
    agent: _Agent = field(default_factory=_Agent)
    session_id: str | None = None
    trajectory_id: str | None = None
    final_metrics: _Metrics | None = None
    subagent_trajectories: "list[_Trajectory] | None" = None


def matches(document: dict[str, Json]) -> bool:
    return text(document.get("schema_version")).startswith("ATIF")


def runs(document: dict[str, Json]) -> Iterator[dict[str, Json]]:
    return _runs(msgspec.convert(document, _Trajectory), delegated=False)


def _runs(trajectory: _Trajectory, *, delegated: bool) -> Iterator[dict[str, Json]]:
    copied = [step for step in trajectory.steps if step.is_copied_context and step.source != "system"]
    own = [step for step in trajectory.steps if not step.is_copied_context or step.source == "system"]
    metrics = trajectory.final_metrics or _Metrics()
    yield {
        "id": trajectory.trajectory_id or trajectory.session_id,
        "agent": trajectory.agent.name,
        "version": trajectory.agent.version,
        "model": trajectory.agent.model_name,
        "tools": trajectory.agent.tool_definitions,
        "started": next((step.timestamp for step in own if step.timestamp), None),
        "messages": _messages(own),
        "context": fields.context(_messages(copied), complete=not (copied or delegated)),
        "input_tokens": metrics.total_prompt_tokens,
        "output_tokens": metrics.total_completion_tokens,
        "gaps": list(_gaps(trajectory, own)),
    }
    for inner in trajectory.subagent_trajectories or ():
        yield from _runs(inner, delegated=True)


def _messages(steps: list[_Step]) -> list[Json]:
    messages: list[Json] = []
    for step in steps:
        calls: list[dict[str, Json]] = [
            {"id": call.tool_call_id, "name": call.function_name, "args": call.arguments}
            for call in step.tool_calls or ()
        ]
        role = "assistant" if step.source == "agent" else step.source
        messages.append({"role": role, "content": step.message, "tool_calls": calls})
        results: dict[str | None, list[Json]] = {}
        for result in step.results if calls else ():
            # A result with no id is of the step as a whole, such as a terminal's screen after several commands.
            results.setdefault(result.source_call_id or calls[-1]["id"], []).append(result.content)
        for call_id, contents in results.items():
            content = contents[0] if len(contents) == 1 else contents
            messages.append({"role": "tool", "tool_call_id": call_id, "content": content})
    return messages


def _gaps(trajectory: _Trajectory, steps: list[_Step]) -> Iterator[Json]:
    if trajectory.subagent_trajectories or any(r.subagent_trajectory_ref for step in steps for r in step.results):
        yield fields.hidden_calls("A sub-agent's calls are in a trajectory of its own.")
    if any(result.content for step in steps if not step.tool_calls for result in step.results):
        yield fields.hidden_calls("A step has an observation but no tool call, so the agent acted in some other way.")
