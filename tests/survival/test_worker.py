"""Whatever becomes of the process that checks runs, the rest of `serve` goes on, and no other run is lost."""

import signal
import time
from contextlib import closing, suppress

import psutil
import pytest

from monitor.roles import worker
from monitor.roles.worker import Worker, WorkerDied
from monitor.settings import Settings
from tests.support import traces
from tests.support.pipeline import Pipeline
from tests.support.processes import eventually


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture
def stuck(serve):
    """A replica, and its worker, which is frozen with a batch in hand as it would be in a long native call."""
    replica = serve()
    replica.send(traces.request(traces.run()))
    replica.wait_for(1)
    [child] = (one for one in psutil.Process(replica.process.pid).children() if worker.__name__ in one.cmdline())
    child.send_signal(signal.SIGSTOP)
    replica.send(traces.request(traces.run()))
    time.sleep(1)
    yield replica, child
    with suppress(psutil.NoSuchProcess):
        child.kill()


def test_receiving_probes_and_sigterm_do_not_wait_for_evaluation(stuck):
    replica, child = stuck
    assert replica.send(traces.request(traces.run())).status_code == 200
    assert all(replica.web.get(path).is_success for path in ("/healthz", "/readyz", "/metrics"))
    assert len(replica.trajectories()) == 1

    replica.process.terminate()
    assert replica.process.wait(30) == 0
    assert '"stopped"' in replica.log  # Not logged when the deadline has to end the process.
    assert has_ended(child)


def test_a_worker_that_is_killed_is_replaced_and_its_batch_is_not_lost(stuck):
    replica, child = stuck
    child.kill()
    assert [(len(run["calls"]), run["gaps"]) for run in replica.wait_for(2)] == [(3, [])] * 2


def test_the_worker_ends_with_a_killed_serve(stuck):
    replica, child = stuck
    child.send_signal(signal.SIGCONT)
    replica.kill()
    eventually(lambda: has_ended(child))


async def test_a_trace_past_the_cpu_limit_is_stored_as_unreadable_and_its_batch_is_spared(database, monkeypatch):
    monkeypatch.setattr(worker, "BATCH_CPU_SECONDS", 0.4)
    costly = traces.run(answer=" ".join(f"a{number}@example.com" for number in range(600_000)))
    deaths = []
    with closing(Worker(Settings(), database)) as child:
        pipeline = Pipeline(database, assessor=child)
        await pipeline.send(costly, traces.run(agent="healthy"))
        for _ in range(5):
            try:
                stored = await pipeline.drain()
            except WorkerDied as death:
                deaths.append(str(death))

    assert {run.agent: [gap.kind for gap in run.gaps] for run in stored} == {
        "unknown": ["unreadable_trace"],
        "healthy": [],
    }
    assert set(deaths) == {"it used more than 0.4 s of CPU on one batch"}
    assert len(deaths) == 2
