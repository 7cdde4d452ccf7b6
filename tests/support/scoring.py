"""Small runs and rubrics for the scoring tests."""

from monitor.rubric import Rubric, document
from monitor.scoring import score
from monitor.trajectory import Call, ExpectedCall, Gap, Trajectory

LOST_SPAN = Gap(kind="missing_span", message="A span never came.", hides_calls=True)


def call(tool, result="done", status="ok", step=None, **args):
    return Call(tool=tool, args=args, result=result, status=status, step=step)


def expect(tool, **args):
    return ExpectedCall(tool=tool, args=args)


def run(*calls, **fields):
    return Trajectory(
        **{"id": "r", "agent": "support", "user_messages": ("Refund order A17.",), "calls": calls} | fields
    )


def rubric(text):
    data = text if isinstance(text, bytes) else text.encode()
    return document.read(data, Rubric, source="team.yaml", defaults={"name": "team"})


def found(scored, check=None):
    """Findings as (check, call), or the calls that one check found."""
    if check:
        return [finding.call for finding in scored.findings if finding.check == check]
    return [(finding.check, finding.call) for finding in scored.findings]


def undecided(scored, check):
    return [item.call for item in scored.undecided if item.check == check]


def held_to(rule, *calls, stands_for=None, **fields):
    """`rule` is a Rule named "rule", or the YAML of its other keys."""
    rules = rubric(f"rules: [{{name: rule, {rule}}}]") if isinstance(rule, str) else Rubric(name="team", rules=(rule,))
    return score(run(*calls, **fields), [rules], stands_for=stands_for)


def answer(rule, *calls, **fields):
    scored = held_to(rule, *calls, **fields)
    return "fail" if found(scored, "rule") else "unknown" if undecided(scored, "rule") else "pass"
