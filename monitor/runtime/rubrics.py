"""The rubrics in force, reloaded when their files change."""

import asyncio
from pathlib import Path

import structlog
from prometheus_client import Gauge

from monitor.rubric.load import load_each
from monitor.runtime.loop import repeat

_log = structlog.get_logger()
_RELOAD_OK = Gauge(
    "toolwatch_rubric_reload_ok", "0 while an edit is broken, and that file's last good version applies."
)
_POLL_SECONDS = 1

_Stamp = list[tuple[str, int, int, int]]


class LiveRubrics:
    """Broken rubrics stop a start-up. Later, a broken file keeps its last good version, and the others load."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._loaded = self._seen = self._stamp()
        self._by_file, errors = load_each(path, {})
        if errors:
            raise errors[0]
        self.current = tuple(self._by_file.values())
        self.error: str | None = None
        _RELOAD_OK.set(1)

    async def watch(self) -> None:
        await repeat("rubrics", lambda: asyncio.to_thread(self.reload), pause=_POLL_SECONDS)

    def reload(self) -> None:
        """Loads a change once it has stayed the same for one poll, since a half-written file may still parse."""
        stamp, previous = self._stamp(), self._seen
        self._seen = stamp
        if stamp != previous or stamp == self._loaded:
            return
        self._loaded = stamp
        self._by_file, errors = load_each(self._path, self._by_file)
        self.current, self.error = tuple(self._by_file.values()), "\n".join(map(str, errors)) or None
        _log.info("rubrics reloaded", versions={rubric.name: rubric.version for rubric in self.current})
        for error in errors:
            _log.error("a rubric did not load; its last good version applies", why=str(error))
        _RELOAD_OK.set(self.error is None)

    def _stamp(self) -> _Stamp | None:
        if self._path is None:
            return None
        try:
            files = sorted(self._path.glob("[!.]*")) if self._path.is_dir() else [self._path]
            return [(file.name, (s := file.stat()).st_ino, s.st_ctime_ns, s.st_size) for file in files if file.exists()]
        except OSError:
            return None
