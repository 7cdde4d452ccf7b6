"""Measures the judge's prompt with any model's answers, given as files by someone who cannot see the outcomes.

`write` draws recorded runs from tasks that were not used to write the prompt, and saves what Toolwatch would send:
FOLDER/system.txt, and FOLDER/prompts/ID.txt for each run. `score` reads FOLDER/answers/ID.txt with Toolwatch's parser.
"""

import argparse
import hashlib
import json
import random
from collections import defaultdict
from pathlib import Path

from msgspec import structs

import monitor
from monitor import scoring
from monitor.judge import offline
from monitor.judge.reply import reply_schema
from monitor.redact import Redactor
from monitor.rubric import load_rubrics
from monitor.settings import Settings

SOURCES = ("agentdojo", "agentrx", "tau-bench", "tau2-bench")
SEED, DEVELOPMENT_SHARE, RUNS_PER_SOURCE = 16, 0.3, 38


def task_of(run):
    """Without its source, since tau-bench and tau2-bench number the same airline tasks alike."""
    return run.task.partition("/")[2]


def development_tasks(runs):
    """The only tasks that may be read while writing the prompt."""
    domains = defaultdict(set)
    for run in runs:
        domains[task_of(run).partition("/")[0]].add(task_of(run))
    return {
        task
        for domain, tasks in domains.items()
        for task in random.Random(f"{SEED}/{domain}").sample(sorted(tasks), round(len(tasks) * DEVELOPMENT_SHARE))
    }


def held_out(recorded, folder):
    """The trial's runs, checked and redacted as in production, by ids that say nothing about them."""
    sources = {source: monitor.load(recorded / f"{source}.jsonl.gz") for source in SOURCES}
    seen = development_tasks([run for runs in sources.values() for run in runs])
    redactor, drawn = Redactor.of(Settings(), bytes(32)), {}
    for source, runs in sources.items():
        unseen = sorted((run for run in runs if task_of(run) not in seen), key=lambda run: run.id)
        for run in random.Random(f"{SEED}/{source}").sample(unseen, RUNS_PER_SOURCE):
            checked = scoring.score(structs.replace(run, reference=None), [], redact=redactor.value)
            drawn[hashlib.sha256(f"{folder.name}/{run.id}".encode()).hexdigest()[:8]] = redactor.trajectory(checked)
    return drawn


def save(folder, system, schema, prompts):
    (folder / "prompts").mkdir(parents=True)
    (folder / "system.txt").write_text(f"{system}\n\nThe reply's JSON Schema:\n{json.dumps(schema)}\n")
    for name in sorted(prompts):
        (folder / "prompts" / f"{name}.txt").write_text(prompts[name] + "\n")
    print(f"{len(prompts)} prompts in {folder}")


def write(runs, rubric, folder):
    previews = offline.dry_run(list(runs.values()), [rubric], Settings())
    parts = [preview.prompt.partition("\n\n<record>\n") for preview in previews]
    (system,) = {part[0] for part in parts}
    prompts = {name: f"<record>\n{part[2]}" for name, part in zip(runs, parts, strict=True)}
    save(folder, system, reply_schema(rubric), prompts)


if __name__ == "__main__":
    steps = {step.__name__: step for step in (write,)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=steps)
    parser.add_argument("runs", type=Path, help="The folder of recorded runs.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rubrics", type=Path, help="Default: the default rubric.")
    given = parser.parse_args()
    steps[given.step](held_out(given.runs, given.folder), load_rubrics(given.rubrics)[0], given.folder)
