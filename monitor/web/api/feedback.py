"""Feedback from users, business systems and other evaluators."""

from typing import Annotated

from msgspec import Meta

from monitor.errors import InputError
from monitor.feedback.inbox import LONGEST_COMMENT, LONGEST_ID, LONGEST_NAME, Submission
from monitor.trajectory import Feedback, Json, Record
from monitor.web.api.authors import Authored
from monitor.web.routing import Router
from monitor.web.site import Site

route = Router("feedback")

_Id = Annotated[str, Meta(min_length=1, max_length=LONGEST_ID)] | None
_TARGETS = ("run_id", "trace_id", "conversation_id")


class NewFeedback(Authored, kw_only=True):
    name: Annotated[str, Meta(pattern=r"\S", max_length=LONGEST_NAME, description="What is rated, such as `thumbs`.")]
    value: Annotated[bool | float, Meta(description="`false` queues the run for review. A number never does.")]
    comment: Annotated[str, Meta(max_length=LONGEST_COMMENT)] | None = None
    run_id: _Id = None
    trace_id: _Id = None
    conversation_id: _Id = None


class Attached(Record):
    run_id: Annotated[str | None, Meta(description="Null while the feedback waits for its run.")]


@route("POST", "/feedback")
async def post_feedback(site: Site, who: str, body: NewFeedback) -> Attached:
    """Give feedback on a run

    Name the run by one of `run_id`, `trace_id` and `conversation_id`, which means its latest turn. Feedback waits up
    to a day for a run that is not stored yet. A new value replaces the one with the same `name` and `by`.
    """
    given: list[Json] = [kind for kind in _TARGETS if getattr(body, kind) is not None]
    if len(given) != 1:
        raise InputError("Give exactly one of `run_id`, `trace_id` and `conversation_id`.")
    feedback = Feedback(name=body.name.strip(), value=body.value, comment=body.comment or None, by=body.author(who))
    submission = Submission(feedback=feedback, kind=given[0], target=getattr(body, given[0]).strip())
    return Attached(await site.feedback.submit(submission))
