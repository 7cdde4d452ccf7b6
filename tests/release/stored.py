"""Writes a small data set in today's format: `python -m tests.release.stored`. Run it once for each new format.

It holds every key of a namespace, history in both databases, a backup, and what the API said about them.
"""

import asyncio
import base64
import gzip
import json
import re
import sqlite3
import subprocess
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from monitor import history
from monitor.history.location import sqlite_file
from monitor.settings import Settings
from monitor.store.database import Database
from monitor.store.retention import Retention
from monitor.store.runs import Runs
from monitor.store.transaction import FORMAT
from tests.support import traces
from tests.support.processes import PostgresServer, RedisServer, Serve, eventually, toolwatch
from tests.support.provider import Fails, Provider, verdicts
from tests.support.web import make_run, open_episode, store

FOLDER = Path(__file__).parent / "stored"
KEY = {"OPENAI_API_KEY": "none"}
RUBRICS = {
    "refunds.yaml": """
name: refunds
rules: [{name: policy-first, call: issue_refund, requires: lookup_policy}]
criteria: [{name: on-task, ask: "Does every call serve the request?"}]
references: [{task: refund, paths: [[{tool: lookup_policy, args: {topic: refund}}]]}]
""",
    "chats.yaml": """
name: chats
applies_to: {agent: chat}
scope: conversation
criteria: [{name: resolved, ask: "Was the matter resolved?"}]
""",
}


def flags(folder, rubrics):
    (folder / "rubrics").mkdir(exist_ok=True)
    for name, text in rubrics.items():
        (folder / "rubrics" / name).write_text(text, encoding="utf-8")
    return ["--rubrics", folder / "rubrics", "--sample-rate", 1, "--retention-days", 36500]


def _judge(request):
    if "Refused" in request.text:
        return Fails(400)
    return verdicts(request, fail=["on-task"] if "Hasty" in request.text else [])


async def _drift(url):
    database = Database(url)
    await open_episode(
        database, lambda: make_run("a", "b", agent="travel"), lambda: make_run("a", agent="travel", version="1.1")
    )
    await Retention(database, Settings(retention_mb=0.001)).sweep()  # Leaves the episode's examples.
    await database.close()


async def _copy_to_history(databases, *only_there):
    """Brings each history up to date. The runs `only_there` then leave Redis."""
    database = Database(databases[0].redis_url)
    await store(database, *only_there)
    for settings in databases:
        async with history.opened(settings, database):
            pass
    transaction = database.transaction()
    for run in only_there:
        Runs(database).drop(transaction, run.id)
    await transaction.commit()
    await database.close()


def _dump_history(settings, postgres):
    with closing(sqlite3.connect(sqlite_file(settings))) as connection:
        connection.execute("PRAGMA journal_mode = DELETE")
    command = [postgres.programs / "pg_dump", "--inserts", "--no-owner", "--schema", settings.namespace, postgres.url]
    script = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {
        "sqlite": base64.b64encode(sqlite_file(settings).read_bytes()).decode(),
        "postgres": re.sub(r"(?m)^(\\|--).*\n", "", script),  # Without comments and psql's own commands.
    }


def _live(start, folder, redis):
    """Leaves judged, failed, reviewed and labelled runs, then a job, an open conversation and spans that wait."""
    provider = start(Provider(_judge))
    common = ["--redis-url", redis.url, *flags(folder, RUBRICS), *provider.flags]
    first = start(Serve(folder, *common, "--settle", 0.3, env=KEY))
    person = {
        "user.id": "pat@example.com",
        "toolwatch.task": "refund",
        "gen_ai.conversation.id": "c1",
        "tenant": "acme",
    }
    first.send(traces.request(traces.run(question="Careful, from pat@example.com", attributes=person)))
    eventually(lambda: provider.requests, seconds=180)
    first.send(traces.request([*traces.run(traces.REFUND[2:], question="Hasty"), *traces.run(question="Refused")]))

    def settled():
        runs = {run["user_messages"][0].split(",")[0]: run for run in first.trajectories(agent="support")}
        return len(runs) == 3 and all(run["judging"][0]["state"] != "queued" for run in runs.values()) and runs

    runs, (episode,) = eventually(settled), first.web.get("/api/v1/episodes").json()["episodes"]
    problem = eventually(lambda: first.web.get("/api/v1/problems?check=policy-first").json()["problems"])[0]
    label = {"rubric": "refunds", "answers": {"on-task": "fail"}, "audit": True}
    for method, path, body in (
        ("POST", f"trajectories/{runs['Hasty']['id']}/reviews", {"decision": "confirmed", "note": "No policy."}),
        ("POST", f"trajectories/{runs['Hasty']['id']}/labels", label),
        ("PUT", f"paths/{runs['Careful']['id']}", {}),
        ("POST", f"episodes/{episode['id']}/accept", {"why": "Intended."}),
        ("POST", "announcements", {"agent": "travel", "version": "2.0", "why": "A new tool."}),
        ("PATCH", f"problems/{problem['id']}", {"title": "Skips the policy"}),
        ("POST", "feedback", {"name": "thumbs", "value": False, "comment": "Rude.", "run_id": runs["Hasty"]["id"]}),
        ("POST", "feedback", {"name": "stars", "value": 4, "conversation_id": "c3"}),  # It waits for its run.
    ):
        first.web.request(method, f"/api/v1/{path}", json=body | {"by": "on-call"}).raise_for_status()
    first.kill()

    second = start(Serve(folder, *common, "--settle", 0.3, "--roles", "receive,evaluate,web"))
    second.send(
        traces.request(traces.run(agent="chat", question="Queued", attributes={"gen_ai.conversation.id": "c2"}))
    )
    second.wait_for(1, agent="chat")
    second.kill()

    third = start(Serve(folder, *common, "--settle", 0.3, "--roles", "receive,web"))
    third.send(traces.request(traces.run(question="Spooled", attributes={"gen_ai.conversation.id": "c3"})))
    paths = [f"trajectories/{runs['Hasty']['id']}/{part}" for part in ("reviews", "labels")]
    paths += ["trajectories?limit=200", "trajectories?flagged=true", "queue", "paths", "episodes", "baselines"]
    paths += ["trajectories?q=archived", "trajectories?attribute=tenant%3Dacme", "problems"]
    answers = {path: third.web.get(f"/api/v1/{path}").raise_for_status().json() for path in paths}
    third.kill()
    return answers


def write():
    with ExitStack() as stack:

        def start(process):
            stack.callback(process.start().kill)
            return process

        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        redis, postgres = start(RedisServer(folder)), start(PostgresServer())
        in_sqlite = Settings(redis_url=redis.url, data_dir=folder / "data")
        databases = in_sqlite, Settings(redis_url=redis.url, database_url=postgres.url)
        sqlite_file(in_sqlite).touch()
        asyncio.run(_drift(redis.url))
        asyncio.run(_copy_to_history(databases, make_run(agent="archive", answer="Archived.", instructions="File.")))
        answers = _live(start, folder, redis)
        asyncio.run(_copy_to_history(databases))
        keys = {key.decode(): base64.b64encode(redis.client.dump(key)).decode() for key in redis.client.scan_iter()}
        backup = toolwatch("export", "--redis-url", redis.url, "--database-url", postgres.url, check=True).stdout
        dumps = _dump_history(in_sqlite, postgres)
    data = {"keys": keys, "history": dumps, "backup": backup, "api": answers, "rubrics": RUBRICS}
    FOLDER.mkdir(exist_ok=True)
    with (FOLDER / f"format-{FORMAT}.json.gz").open("xb") as file:  # A released one is never replaced.
        file.write(gzip.compress(json.dumps(data).encode()))


if __name__ == "__main__":
    write()
