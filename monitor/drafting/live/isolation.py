"""Runs a job on history in a process of its own, with caps on its time and memory.

A preview runs conditions that someone has just typed on thousands of runs. In a thread, that would hold Python's global
lock, stall every page, and could not be stopped.
"""

import asyncio
import os
import pickle
import resource
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TypeVar

from sqlalchemy import Connection

from monitor.errors import InputError, Unavailable
from monitor.history import History

CPU_SECONDS = 30
MEMORY_BYTES = 512 * 2**20
MOST_JOBS = 4  # One runs, and the others wait.

_WALL_SECONDS = 120
_NICENESS = 5  # Evaluation goes first when they compete for a core.

_Result = TypeVar("_Result")


class IsolatedJobs:
    def __init__(self, history: History) -> None:
        self._history, self._turn, self._jobs = history, asyncio.Lock(), 0

    async def run(self, job: Callable[[Connection], _Result]) -> _Result:
        """`job` and its result are pickled. It only reads."""
        if self._jobs >= MOST_JOBS:
            raise Unavailable("busy", "Other drafts are being tried. Try again in a moment.")
        self._jobs += 1
        try:
            await self._history.catch_up()
            async with asyncio.timeout(_WALL_SECONDS), self._turn:
                output = await _in_child(pickle.dumps((self._history.sql, job, CPU_SECONDS)))
        except TimeoutError:
            raise Unavailable("busy", f"Trying the rules gave no answer in {_WALL_SECONDS} s. Try again.") from None
        finally:
            self._jobs -= 1
        result: _Result | InputError | Unavailable = pickle.loads(output)
        if isinstance(result, InputError | Unavailable):
            raise result
        return result


async def _in_child(request: bytes) -> bytes:
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", __name__),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},  # With -P, it imports exactly what we do.
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        start_new_session=True,  # Ctrl-C is for the parent to handle.
    )
    try:
        output, _ = await child.communicate(request)
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.wait()
    if not child.returncode:
        return output
    if child.returncode > 0:
        raise RuntimeError("the process that tries rules failed; its traceback is above")
    raise _too_costly()  # The kernel ends it at the cap on CPU time, and native code aborts at that on memory.


def _too_costly() -> InputError:
    limits = f"{CPU_SECONDS} s of CPU or {MEMORY_BYTES // 2**20} MiB of memory"
    return InputError(f"Trying the rules took more than {limits}. Simplify their conditions, or try fewer runs.")


def _serve_parent() -> None:
    sql, job, cpu_seconds = pickle.load(sys.stdin.buffer)
    os.nice(_NICENESS)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    try:
        with closing(sql):
            result = sql.call(job)
    except InputError as error:
        result = InputError(str(error))  # Not every subclass can be unpickled.
    except MemoryError:
        result = _too_costly()
    except Unavailable as error:
        result = error
    pickle.dump(result, sys.stdout.buffer)


if __name__ == "__main__":
    _serve_parent()
