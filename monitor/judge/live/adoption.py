"""Takes verdicts that were given on request into the sample, when their conversation is drawn after all.

Asking again would pay twice for one answer, and could replace a failure that someone is looking at.
"""

from collections.abc import Iterable

from msgspec import structs

from monitor.judge.decisions import CHOSEN, verdicts_under
from monitor.judge.live.audits import Audits
from monitor.judge.live.calibration import Calibration
from monitor.store.database import Database
from monitor.store.runs import Runs, Stored, judged_field
from monitor.store.transaction import Transaction
from monitor.trajectory import Judging, Trajectory


def adopt(
    database: Database, transaction: Transaction, turns: Iterable[Stored], last: Trajectory, drawn: Judging, now: float
) -> None:
    """Every turn has been judged under the draw's rubric, and `last` holds the verdicts."""
    assert drawn.rubric and drawn.chance
    for turn in turns:
        judged = next(each for each in turn.judged() if each.judging.rubric == drawn.rubric)
        if judged.verdicts and turn.id != last.id:
            continue  # These are from an earlier request. A conversation has one place in the sample.
        message = judged.judging.message.replace(CHOSEN[judged.judging.reason], drawn.message)
        judging = structs.replace(judged.judging, reason=drawn.reason, message=message, chance=drawn.chance)
        Runs(database).amend(transaction, turn.id, judged_field(structs.replace(judged, judging=judging)))
    Calibration(database).add(transaction, last, verdicts_under(last, drawn.rubric), drawn.chance, now)
    Audits(database).add(transaction, last, drawn.rubric, drawn.chance, now)


def count(last: Trajectory, drawn: Judging) -> None:
    from monitor.judge.live.metrics import count_in_sample  # Only a process that judges exposes verdicts.

    count_in_sample(last, verdicts_under(last, drawn.rubric), drawn.chance)
