"""Has the model of --judge-model write drafts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from monitor.drafting.draft import Draft
from monitor.drafting.prompt import REPLY_SCHEMA, SAMPLES, SYSTEM, AgentDescription
from monitor.drafting.translation import ModelDrafts, Refused, read_reply, translate
from monitor.errors import InputError
from monitor.judge.client import ModelClient, ModelQuestion
from monitor.judge.errors import CallError
from monitor.judge.model import Model, on_model_thread
from monitor.judge.prompt import CountTokens, Prompt
from monitor.redact import Redactor
from monitor.settings import Settings
from monitor.trajectory import Trajectory

_REPLY_TOKENS = 6000
_USUAL_TIMEOUT_SECONDS = 600  # The judge's own default allows for a verdict, which is a twentieth as long.


def write_drafts(
    settings: Settings, redactor: Redactor, runs: Sequence[Trajectory]
) -> tuple[list[Draft], list[Refused]]:
    """The model sees the runs redacted. Its rules are checked against them as they are."""
    agent = AgentDescription([redactor.trajectory(run) for run in runs])
    if not agent.instructions and not any(tool.description for tool in agent.tools.values()):
        raise InputError(
            "these runs record no instructions and no tool descriptions, so a model has nothing to write from. "
            "Switch on content capture, or leave out --judge-model."
        )
    if settings.judge_timeout == Settings.judge_timeout:
        settings = replace(settings, judge_timeout=_USUAL_TIMEOUT_SECONDS)
    client = ModelClient(Model(settings))

    def ask(complaint: str) -> ModelDrafts:
        question = ModelQuestion(write=partial(_prompt, agent, complaint), read=read_reply, reply_tokens=_REPLY_TOKENS)
        try:
            reply, _ = on_model_thread(client.ask(question)).result()
        except CallError as error:
            reply = error
        if not isinstance(reply, CallError):
            return reply
        if complaint:  # The second request failed. Keep the first one's drafts, and list the rest as left out.
            return {}
        raise InputError(f"the model wrote no drafts ({reply.reason}): {reply}")

    return translate(agent, runs, ask)


def _prompt(agent: AgentDescription, complaint: str, most_tokens: int, count: CountTokens) -> Prompt | None:
    """With as many sample calls as fit."""
    users = (agent.describe(samples) + complaint for samples in range(SAMPLES, -1, -1))
    prompts = (Prompt.of(SYSTEM, user, REPLY_SCHEMA, count) for user in users)
    return next((prompt for prompt in prompts if prompt.tokens <= most_tokens), None)
