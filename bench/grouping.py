"""Measures the grouping prompt on the failing reasons of a bench/blind.py trial, with blind answers given as files.

Each benchmark domain stands for one agent. Its flagged runs are grouped in two batches, so that the second has to
recognise the problems of the first. Run `write` until it has nothing left to ask: it saves the prompts of
TRIAL-grouping-a, then of TRIAL-grouping-b, and then of TRIAL-purity, in which another reader checks the problems.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from msgspec import structs

from bench import blind
from monitor import faults
from monitor.judge import grouping
from monitor.judge.model import Model
from monitor.judge.reply import find_object, object_schema
from monitor.rubric import load_rubrics
from monitor.settings import Settings

CHECKER = """A tool sorted the reasons why runs of one agent failed a review into problems. Check its work.

A problem should be one thing going wrong, which one change to the agent's instructions, tools or code would mend.
Under each problem are its runs. A run's reasons may describe the mistake or its effects.

Reply with one JSON object and nothing else:
- "strays": the ids of the runs that do not show the mistake that their problem's title names
- "mixed": the ids of the problems whose title is so broad that it covers mistakes that need different fixes
- "duplicates": lists of the ids of problems that are really the same mistake"""
IDS = {"type": "array", "items": {"type": "string"}}
CHECKS = object_schema({"strays": IDS, "mixed": IDS, "duplicates": {"type": "array", "items": IDS}})


class Agent:
    def __init__(self):
        self.runs, self.titles, self.rules = [], {}, {}
        self.members = defaultdict(lambda: defaultdict(list))  # Reasons, by problem and by run.

    def add(self, run):
        self.runs.append(run)
        self.rules |= {faults.problem_of(run, f): f"Breaks the rule {f.check}: {f.message}" for f in run.findings}

    def place(self, assignment):
        if not (problem := assignment.problem):
            self.titles[problem := assignment.title.casefold()] = assignment.title
        self.members[problem][assignment.run_id].append(assignment.verdict.reason)

    def listing(self):
        for number, (problem, runs) in enumerate(self.members.items(), 1):
            yield f"\nPROBLEM P{number}: {(self.titles | self.rules)[problem]}"
            for place, reasons in enumerate(runs.values(), 1):
                yield from (f"  Run P{number}.{place}", *(f"    - {reason}" for reason in reasons))


def grouped(recorded, trial):
    """The agents, with their problems. None if a round still waits for its answers."""
    rubric, model, agents = load_rubrics(None)[0], Model(Settings()), defaultdict(Agent)
    for _, run in sorted(blind.judged(recorded, trial, rubric).items()):
        if blind.failures(run):
            domain = blind.task_of(run).partition("/")[0]
            agents[domain].add(structs.replace(run, agent=domain))
    for start, letter in enumerate("ab"):
        name = Path(f"{trial}-grouping-{letter}")
        batches = {domain: batch for domain, agent in agents.items() if (batch := agent.runs[start::2])}
        questions = {d: grouping.question(batch, rubric.name, agents[d].titles) for d, batch in batches.items()}
        if not (answers := blind.files(name, "answers")):
            prompts = {
                d: model.request(q.write, q.reply_tokens, window=model.window).prompt for d, q in questions.items()
            }
            first = next(iter(prompts.values()))
            return blind.save(name, first.system, first.schema, {d: prompt.user for d, prompt in prompts.items()})
        for domain, question in questions.items():
            for assignment in question.read(answers[domain]):
                agents[domain].place(assignment)
    return agents


def write(recorded, trial):
    if agents := grouped(recorded, trial):
        prompts = {domain: "\n".join(agent.listing()).strip() for domain, agent in agents.items()}
        blind.save(Path(f"{trial}-purity"), CHECKER, CHECKS, prompts)


def score(recorded, trial):
    agents, answers = grouped(recorded, trial), blind.files(Path(f"{trial}-purity"), "answers")
    totals = defaultdict(int)
    for domain, agent in agents.items():
        said = find_object(answers[domain], CHECKS["properties"])
        sizes = {f"P{number}": len(runs) for number, runs in enumerate(agent.members.values(), 1)}
        counts = {
            "runs": len(agent.runs),
            "reasons": sum(len(blind.failures(run)) for run in agent.runs),
            "reasons grouped": sum(len(reasons) for runs in agent.members.values() for reasons in runs.values()),
            "problems": len(sizes),
            "problems of one run": sum(size == 1 for size in sizes.values()),
            "placements": sum(sizes.values()),
            "strays": len(said["strays"]),
            "mixed problems": len(said["mixed"]),
            "duplicate problems": sum(len(same) - 1 for same in said["duplicates"]),
        }
        print(domain, json.dumps(counts))
        for name, count in counts.items():
            totals[name] += count
    print("all", json.dumps(totals))
    print("pure:", blind.share(totals["placements"] - totals["strays"], totals["placements"]))


if __name__ == "__main__":
    steps = {step.__name__: step for step in (write, score)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=steps)
    parser.add_argument("runs", type=Path, help="The folder of recorded runs.")
    parser.add_argument("trial", type=Path, help="The set that bench/blind.py wrote, with its answers.")
    given = parser.parse_args()
    steps[given.step](given.runs, given.trial)
