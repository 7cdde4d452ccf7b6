"""Runs the `Assessor` in a child process.

Checks call native code on text that agents choose. In a thread, one slow call would hold Python's global lock and
stop the receiver, the probes and signal handling, and a crash would end them. A process can be killed instead.
"""

import gc
import os
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress

import uvloop

from monitor.errors import Unavailable
from monitor.roles.assessor import Assessor
from monitor.roles.channel import Channel
from monitor.roles.outcome import Outcome
from monitor.rubric import Rubric
from monitor.runtime import logs
from monitor.settings import Settings
from monitor.store.database import Database, outages
from monitor.store.spool import Claim

BATCH_CPU_SECONDS = 30.0  # CPU time, so that a busy or suspended machine never counts against a trace.


class WorkerDied(Exception):
    """The child process ended in the middle of a batch."""


class Worker:
    """Has the interface of `Assessor`. The process starts with the first batch, and again whenever it has ended."""

    def __init__(self, settings: Settings, database: Database) -> None:
        Assessor(settings, database)  # A wrong setting must stop start-up, not the first batch.
        self._setup = settings, database, BATCH_CPU_SECONDS
        self._child: tuple[subprocess.Popen[bytes], Channel] | None = None
        self._rubrics_sent: Sequence[Rubric] | None = None

    async def assess(self, claims: Sequence[Claim], rubrics: Sequence[Rubric]) -> list[Outcome]:
        process, channel = self._child if self._child and self._child[0].poll() is None else await self._start()
        try:
            # Unpickling a rubric compiles its rules, so rubrics are sent only when they change.
            await channel.send((claims, None if rubrics is self._rubrics_sent else rubrics))
            self._rubrics_sent = rubrics
            reply: list[Outcome] | Exception = await channel.receive()
        except (EOFError, ConnectionError):
            self.close()
            raise WorkerDied(_cause_of_death(process.returncode)) from None
        except BaseException:
            self.close()  # Else the next batch would read this one's reply.
            raise
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self) -> None:
        if self._child:
            (process, channel), self._child, self._rubrics_sent = self._child, None, None
            process.kill()
            process.wait()
            channel.close()

    async def _start(self) -> "tuple[subprocess.Popen[bytes], Channel]":
        self.close()
        ours, theirs = socket.socketpair()
        with theirs:
            self._child = (_spawn(theirs), channel := await Channel.open(ours))
        try:
            await channel.send(self._setup)
            await channel.receive()  # Not wrapped in `WorkerDied`, which would blame the batch's traces.
        except BaseException:
            self.close()
            raise
        return self._child


def _spawn(end: socket.socket) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},  # With -P, it imports exactly what we do.
        stdin=end.fileno(),
        start_new_session=True,  # Ctrl-C is for the parent to handle.
    )


def _cause_of_death(status: int) -> str:
    if status == -signal.SIGPROF:
        return f"it used more than {BATCH_CPU_SECONDS:g} s of CPU on one batch"
    return f"it ended with status {status}"


async def _serve_parent() -> None:
    channel = await Channel.open(socket.socket(fileno=sys.stdin.fileno()))
    settings, database, cpu_seconds = await channel.receive()
    assessor, rubrics = Assessor(settings, database), ()
    gc.freeze()
    await channel.send("ready")
    while True:
        claims, changed = await channel.receive()
        rubrics = rubrics if changed is None else changed
        # SIGPROF has no handler, so the kernel ends this process whatever code it is in.
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        await channel.send(await _reply(assessor, claims, rubrics))
        del claims


async def _reply(assessor: Assessor, claims: list[Claim], rubrics: Sequence[Rubric]) -> list[Outcome] | Exception:
    try:
        with outages():
            return await assessor.assess(claims, rubrics)
    except Unavailable as error:
        return error
    except Exception:
        return RuntimeError(f"in the worker process: {traceback.format_exc()}")


if __name__ == "__main__":
    logs.configure()
    with suppress(EOFError, ConnectionError):  # The parent has gone.
        uvloop.run(_serve_parent())
