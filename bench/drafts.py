"""Measures `toolwatch rubric draft` on recorded runs, always on tasks that a draft was not written from.

`mine` scores the mined rules. `write` saves the real drafting prompts, as FOLDER/system.txt and FOLDER/prompts/ID.txt,
for a model that cannot see the outcomes. `score` reads FOLDER/answers/ID.txt. Where drafts would be sent back, it saves
that prompt as ID-again.txt, and leaves them out until it has an answer.
"""

import argparse
import json
import random
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from msgspec.structs import replace

import monitor
from monitor.drafting import prompt
from monitor.drafting.draft import with_distinct_names
from monitor.drafting.mining import mine as mine_rules
from monitor.drafting.translation import read_reply, translate
from monitor.drafting.trial import FOLDS, Trial
from monitor.redact import Redactor
from monitor.rubric import Rule

SOURCES = ("agentdojo", "agentrx", "tau-bench", "tau2-bench")
POLICY_DATE = "2024-05-15T20:00:00.000000Z"  # 15:00 EST, as the airline's policy states.
SHUFFLES = 10


def load(folder):
    """By agent. AgentDojo has four."""
    agents = defaultdict(list)
    for run in monitor.load(*(folder / f"{source}.jsonl.gz" for source in SOURCES)):
        agent = run.task.split("/")[1]
        agents[agent].append(replace(run, reference=None, started=POLICY_DATE if agent == "airline" else None))
    return agents


def benchmark_of(agent):
    return agent if agent in ("airline", "retail") else "AgentDojo"


def split(runs, seed, fold):
    """Two thirds of the tasks, and the other third. tau-bench and tau2-bench number the same tasks alike."""
    tasks = sorted({run.task.partition("/")[2] for run in runs})
    third = set(random.Random(seed).sample(tasks, len(tasks))[fold::FOLDS])
    return [[run for run in runs if (run.task.partition("/")[2] in third) == inside] for inside in (False, True)]


def unlabelled(runs):
    return [replace(run, success=None) for run in runs]


def outcomes(drafts, runs):
    """For each run: whether it failed, and whether a drafted rule fired."""
    trial = Trial([draft.item for draft in with_distinct_names(drafts) if isinstance(draft.item, Rule)])
    return [(run.success is False, bool(trial.add(run))) for run in runs]


def figures(results):
    caught, fired = sum(failed and hit for failed, hit in results), sum(hit for _, hit in results)
    return caught / sum(failed for failed, _ in results), caught / fired if fired else None


def percent(share):
    return "-" if share is None else f"{share:.0%}"


def mine(agents, folder):
    """In each shuffle of the tasks, every third is held out in turn."""
    results, counts = defaultdict(lambda: defaultdict(list)), defaultdict(list)
    for agent, runs in agents.items():
        for seed in range(SHUFFLES):
            for fold in range(FOLDS):
                seen, unseen = split(runs, seed, fold)
                drafts = mine_rules(unlabelled(seen))
                counts[benchmark_of(agent)].append(len(drafts))
                results[benchmark_of(agent)][seed] += outcomes(drafts, unseen)
    print("| | rules | failed runs caught | range over shuffles | precision | runs that failed |\n" + "|---" * 6 + "|")
    for name, shuffles in results.items():
        pooled = [result for shuffle in shuffles.values() for result in shuffle]
        caught, precision = map(percent, figures(pooled))
        each = [figures(shuffle)[0] for shuffle in shuffles.values()]
        rules, failed = f"{min(counts[name])} to {max(counts[name])}", fmean(failed for failed, _ in pooled)
        print(f"| {name} | {rules} | {caught} | {min(each):.0%} to {max(each):.0%} | {precision} | {failed:.0%} |")


def blind_split(runs):
    """The model sees sample calls from a third of the tasks, which leaves more to try its rules on."""
    unseen, seen = split(runs, "blind", 0)
    seen = unlabelled(seen)
    return seen, prompt.AgentDescription(list(map(Redactor(bytes(32)).trajectory, seen))), unseen


def write(agents, folder):
    (folder / "prompts").mkdir(parents=True)
    schema = json.dumps(prompt.REPLY_SCHEMA)
    (folder / "system.txt").write_text(f"{prompt.SYSTEM}\n\nThe reply's JSON Schema:\n{schema}\n")
    for name, runs in agents.items():
        (folder / "prompts" / f"{name}.txt").write_text(blind_split(runs)[1].describe(prompt.SAMPLES) + "\n")


def score(agents, folder):
    results, counts = defaultdict(list), defaultdict(int)
    for name, runs in agents.items():
        seen, agent, unseen = blind_split(runs)

        def ask(complaint, name=name, agent=agent):
            file = f"{name}-again.txt" if complaint else f"{name}.txt"
            if complaint and not (folder / "answers" / file).exists():
                (folder / "prompts" / file).write_text(agent.describe(prompt.SAMPLES) + complaint + "\n")
                print(f"prompts/{file} has no answer yet")
                return {}
            return read_reply((folder / "answers" / file).read_text())

        written, refused = translate(agent, seen, ask)
        for item in refused:
            print(f"{name}: left out {item}")
        for kind, drafts in (("the model's rules", written), ("with mined rules", written + mine_rules(seen))):
            results[benchmark_of(name), kind] += outcomes(drafts, unseen)
            counts[benchmark_of(name), kind] += sum(isinstance(draft.item, Rule) for draft in drafts)
    print("| | rules | failed runs | caught | precision |\n|---|---|---|---|---|")
    for key, result in results.items():
        caught, precision = map(percent, figures(result))
        failed = f"{sum(failed for failed, _ in result)} of {len(result)}"
        print(f"| {', '.join(key)} | {counts[key]} | {failed} | {caught} | {precision} |")


if __name__ == "__main__":
    steps = {step.__name__: step for step in (mine, write, score)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=steps)
    parser.add_argument("runs", type=Path, help="The folder of recorded runs.")
    parser.add_argument("folder", type=Path, nargs="?", help="Of prompts and answers.")
    given = parser.parse_args()
    if given.step != "mine" and not given.folder:
        parser.error(f"{given.step} needs a folder")
    steps[given.step](load(given.runs), given.folder)
