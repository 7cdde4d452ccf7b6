"""What a run's reviews add up to."""

import pytest
from msgspec import structs

from monitor.faults import WHOLE_RUN, Cause, causes_of, waiting, with_reviews
from monitor.trajectory import Review
from tests.support.web import make_run

RUN = make_run(flags=["repeated_call", "policy-first"])
A, B = (cause.id for cause in causes_of(RUN))


def reviews(*said):
    return [
        Review(decision=decision, causes=causes, by="ana", at=str(at)) for at, (decision, causes) in enumerate(said)
    ]


@pytest.mark.parametrize(
    ("said", "decision", "left"),
    [
        ([("dismissed", (A,))], None, [B]),
        ([("dismissed", (A,)), ("dismissed", (B,))], "dismissed", []),
        ([("confirmed", (A,))], "confirmed", [B]),
        ([("confirmed", (A,)), ("dismissed", (B,))], "confirmed", []),
        ([("confirmed", (A, B)), ("dismissed", (A, B))], "dismissed", []),
        ([("confirmed", (A, B)), (None, (A, B))], None, [A, B]),
        ([("confirmed", (A, B)), (None, None)], "confirmed", []),  # A note.
        ([("dismissed", None)], "dismissed", []),  # From the first release.
        ([("dismissed", None), (None, (A,))], None, [A]),
        (
            [("confirmed", (WHOLE_RUN,)), ("dismissed", (A, B))],
            "confirmed",
            [],
        ),  # Confirmed before anything flagged it.
        ([("dismissed", (WHOLE_RUN,))], None, [A, B]),
    ],
)
def test_a_run_is_confirmed_once_any_fault_is_and_dismissed_once_all_are(said, decision, left):
    run = with_reviews(RUN, reviews(*said))
    assert (run.review.decision, [cause.id for cause in waiting(run)]) == (decision, left)


def test_the_latest_note_goes_with_the_decision_that_stands():
    first, note = reviews(("confirmed", (WHOLE_RUN,)), (None, None))
    run = with_reviews(make_run(), [first, structs.replace(note, note="Seen.", by="ben")])
    assert (run.review.decision, run.review.by, run.review.note) == ("confirmed", "ana", "Seen.")


def test_a_causes_id_is_the_one_that_the_first_release_stored():
    assert Cause(agent="support", check="repeated_call", tool="search").id == "eb61dff06448dac32c4d"
