import json

import pytest

from monitor.admin import backup
from monitor.errors import InputError
from monitor.judge.live.problems import Problem, ProblemStore
from monitor.redact import Redactor
from monitor.settings import Settings
from monitor.store.database import Database
from monitor.store.retention import Retention
from monitor.trajectory import Verdict
from tests.support.processes import Serve, toolwatch
from tests.support.web import judge_in_sample, keys_of, listed, make_run, open_episode, store


@pytest.fixture
async def elsewhere(redis_server, namespace):
    database = Database(redis_server.url, namespace=f"{namespace}-new")
    yield database
    await database.close()


@pytest.fixture
async def entered(web, database):
    """Runs older than retention allows, about which people have entered one thing of each kind."""
    runs = make_run(flags=["a"]), make_run(flags=["a"]), make_run(), make_run(task="t"), make_run(flags=["b"])
    decided, noted, audited, accepted, _ = await store(database, *runs, ago=30 * 86400)
    await judge_in_sample(
        database, [audited], [Verdict(rubric="refunds", criterion="honest", verdict="fail", reason=".")]
    )
    label = {"rubric": "refunds", "answers": {"on-task": "pass", "honest": "pass"}, "audit": True, "by": "cy"}
    (group,) = (await web.get("/api/v1/queue?check=b")).json()["groups"]
    for response in (
        await web.post(f"/api/v1/trajectories/{decided.id}/reviews", json={"decision": "confirmed", "by": "Zoë"}),
        await web.post(f"/api/v1/trajectories/{noted.id}/reviews", json={"note": "Later."}),
        await web.post(f"/api/v1/trajectories/{audited.id}/labels", json=label),
        await web.put(f"/api/v1/paths/{accepted.id}"),
        await web.post(f"/api/v1/queue/{group['id']}/resolve", json={"decision": "dismissed"}),
    ):
        response.raise_for_status()
    return runs


async def test_all_that_people_entered_comes_back_and_stays(
    web, connect, database, elsewhere, entered, tmp_path, redis_server, namespace, open_history, sql_flags
):
    episode = await open_episode(database, lambda: make_run("a", "b"), lambda: make_run("a", version="1.1"))
    await web.post(f"/api/v1/episodes/{episode.id}/accept", json={"why": "Intended."})
    file, redis = tmp_path / "backup.json", [*sql_flags, "--redis-url", redis_server.url, "--namespace"]
    assert toolwatch("export", file, *redis, namespace).returncode == 0
    assert file.stat().st_mode & 0o077 == 0
    imported = toolwatch("import", "-", *redis, f"{namespace}-new", input=file.read_text())
    assert imported.stdout.startswith("Imported reviews: 3, labels: 1, paths: 1"), imported.stderr
    await backup.restore(
        elsewhere, open_history(elsewhere), backup.decode(file.read_text())
    )  # A second time changes nothing.

    restored = connect(database=elsewhere)
    views = [f"trajectories/{run.id}{part}" for run in entered for part in ("", "/reviews", "/labels")]
    for view in (*views, "queue", "paths", "episodes"):
        assert (await restored.get(f"/api/v1/{view}")).json() == (await web.get(f"/api/v1/{view}")).json(), view
    (agreement, *_) = (await restored.get("/api/v1/calibration")).json()["agreements"]
    assert (agreement["labels"], agreement["false_alarms"]) == (1, 1)
    assert await elsewhere.redaction_key() == await database.redaction_key()
    await Retention(elsewhere, Settings(retention_mb=0.001)).sweep()
    await open_history(elsewhere, history_gb=1e-9).retention.sweep()
    assert set(await listed(restored)) == {run.id for run in entered[:4]} | episode.examples


async def test_problems_come_back_and_a_later_change_to_one_stays(web, database, elsewhere, history, open_history):
    await store(database, make_run(flags=["a"]), make_run(flags=["b"]))
    kept, replaced = (each["id"] for each in (await web.get("/api/v1/problems")).json()["problems"])
    named, step = Problem.named("support", "Refunds twice"), database.transaction()
    ProblemStore(database).add(step, [named], 0)
    await step.commit()
    for id in (kept, replaced):
        (await web.patch(f"/api/v1/problems/{id}", json={"status": "muted"})).raise_for_status()
    there = ProblemStore(elsewhere)
    for id, year in ((kept, 2999), (replaced, 2000)):
        await there.replace(await there.read(), Problem(id=id, agent="support", changed_at=f"{year}-01-01T00:00:00Z"))

    saved = backup.decode(backup.encode(await backup.dump(database, history)).decode())
    await backup.restore(elsewhere, open_history(elsewhere), saved)
    found = (await there.read()).by_id
    assert (found[kept].status, found[replaced].status) == ("open", "muted")
    assert await there.titles("support", most=5) == {named.id: "Refunds twice"}


async def test_a_backup_can_be_imported_into_a_new_data_folder(database, history, entered, tmp_path):
    (file := tmp_path / "backup.json").write_bytes(backup.encode(await backup.dump(database, history)))
    assert toolwatch("import", file, "--data-dir", tmp_path / "data").returncode == 0
    exported = toolwatch("export", "--data-dir", tmp_path / "data")
    assert backup.decode(exported.stdout).runs == backup.decode(file.read_text()).runs
    assert "History was not found" in exported.stderr
    # If `serve` uses PostgreSQL, neither retention nor `forget` would ever reach such a file.
    assert not (tmp_path / "data" / "history.sqlite").exists()


async def test_a_backup_can_be_imported_while_serve_uses_its_private_redis(database, history, entered, tmp_path, start):
    (file := tmp_path / "backup.json").write_bytes(backup.encode(await backup.dump(database, history)))
    running = start(Serve(tmp_path, "--roles", "web", "--retention-days", 60))
    assert toolwatch("import", file, "--data-dir", tmp_path / "data").returncode == 0
    assert {run["id"] for run in running.trajectories()} == {run.id for run in entered}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[: len(text) // 2], "not a whole backup"),
        (lambda text: "", "not a whole backup"),
        (lambda text: '{"trajectories": []}', "not a whole backup"),
        (lambda text: text.replace("confirmed", "dismissed"), "checksum"),
        (lambda text: text.replace('"toolwatch_backup":2', '"toolwatch_backup":3'), "version 3"),
    ],
)
async def test_a_damaged_or_newer_backup_is_refused_by_name(database, history, entered, damage, cause):
    with pytest.raises(InputError, match=cause):
        backup.decode(damage(backup.encode(await backup.dump(database, history)).decode()))


async def test_a_refused_import_changes_nothing(
    database, history, elsewhere, entered, tmp_path, redis_server, namespace
):
    (file := tmp_path / "backup.json").write_bytes(backup.encode(await backup.dump(database, history))[:-40])
    result = toolwatch("import", file, "--redis-url", redis_server.url, "--namespace", f"{namespace}-new")
    assert (result.returncode, "Nothing was changed" in result.stderr) == (2, True)
    assert await keys_of(elsewhere) == set()


async def test_a_backup_that_an_editor_has_reformatted_is_the_same_backup(database, history, entered):
    original = await backup.dump(database, history)
    reformatted = json.dumps(json.loads(backup.encode(original)), indent=2, sort_keys=True).replace("\n", "\r\n")
    assert backup.decode(reformatted) == original


async def test_runs_redacted_under_the_replaced_key_can_still_be_found(
    connect, database, history, elsewhere, open_history
):
    (run,) = await store(
        elsewhere, Redactor(await elsewhere.redaction_key()).trajectory(make_run(user_id="a@example.com"))
    )
    await backup.restore(elsewhere, open_history(elsewhere), await backup.dump(database, history))
    assert await listed(connect(database=elsewhere), "user_id=a@example.com") == [run.id]


async def test_an_import_never_breaks_a_path_that_holds_placeholders_of_another_key(
    connect, database, history, elsewhere, open_history
):
    key = await elsewhere.redaction_key()
    (run,) = await store(elsewhere, Redactor(key).trajectory(make_run("mail a@example.com", task="t")))
    await connect(database=elsewhere).put(f"/api/v1/paths/{run.id}")
    with pytest.raises(InputError, match="would stop matching"):
        await backup.restore(elsewhere, open_history(elsewhere), await backup.dump(database, history))
    assert await elsewhere.redaction_key() == key
