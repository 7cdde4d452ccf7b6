"""The rubrics in force, reloaded when their files change."""

import asyncio
from pathlib import Path

import structlog
from prometheus_client import Gauge

from monitor.errors import InputError
from monitor.rubric import load_rubrics
from monitor.runtime.loop import repeat

_log = structlog.get_logger()
_RELOAD_OK = Gauge("toolwatch_rubric_reload_ok", "0 while an edit is broken, and the last good rubrics apply.")
_POLL_SECONDS = 1

_Stamp = list[tuple[str, int, int, int]]


class LiveRubrics:
    """Broken rubrics stop a start-up. A broken edit later on changes nothing."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._loaded = self._seen = self._stamp()
        self.current = load_rubrics(path)
        self.error: str | None = None
        _RELOAD_OK.set(1)

    async def watch(self) -> None:
        await repeat("rubrics", lambda: asyncio.to_thread(self.reload), pause=_POLL_SECONDS)

    def reload(self) -> None:
        """Acts on files that have changed and then stayed the same for one poll: half a file can be a valid rubric."""
        stamp, previous = self._stamp(), self._seen
        self._seen = stamp
        if stamp != previous or stamp == self._loaded:
            return
        self._loaded = stamp
        try:
            self.current, self.error = load_rubrics(self._path), None
            _log.info("rubrics reloaded", versions={rubric.name: rubric.version for rubric in self.current})
        except InputError as error:
            self.error = str(error)
            _log.error("rubrics not reloaded; the last good ones apply", why=self.error)
        _RELOAD_OK.set(self.error is None)

    def _stamp(self) -> _Stamp | None:
        if self._path is None:
            return None
        try:
            files = sorted(self._path.glob("[!.]*")) if self._path.is_dir() else [self._path]
            return [(file.name, (s := file.stat()).st_ino, s.st_ctime_ns, s.st_size) for file in files if file.exists()]
        except OSError:
            return None
