"""Where the SQLite history lies."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from monitor.errors import InputError
from monitor.settings import Settings
from monitor.store.database import digest

_SCRATCH_FOLDERS = (os.environ.get("TMPDIR") or "/tmp", "/dev/shm")


def sqlite_file(settings: Settings) -> Path:
    """In --data-dir, or else in a scratch folder: a container's root may be read-only."""
    failures = []
    for file in _candidates(settings):
        try:
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            failures.append(f"{file.parent}: {error.strerror}")
            continue
        if _is_usable(settings, file):
            return file
        failures.append(f"{file.parent}: not writable")
    raise InputError(f"history has no folder ({'; '.join(failures)}). Give --data-dir or --database-url.")


def existing_file(settings: Settings) -> Path | None:
    return next((file for file in _candidates(settings) if _is_usable(settings, file) and file.exists()), None)


def scratch_folder() -> str | None:
    return next((folder for folder in _SCRATCH_FOLDERS if os.access(folder, os.W_OK)), None)


def _candidates(settings: Settings) -> list[Path]:
    scratch = [Path(folder) / f"toolwatch-{os.getuid()}" for folder in _SCRATCH_FOLDERS]
    return [folder / _name(settings) for folder in (settings.data_dir.resolve(), *scratch)]


def _is_usable(settings: Settings, file: Path) -> bool:
    """Anyone can make a folder in a scratch one, so there it must be our own."""
    folder = file.parent
    return os.access(folder, os.W_OK) and (
        folder == settings.data_dir.resolve() or folder.lstat().st_uid == os.getuid()
    )


def _name(settings: Settings) -> str:
    """Deployments that are started from one folder, each with its own Redis or namespace, get a file each."""
    if not settings.redis_url and settings.namespace == Settings.namespace:
        return "history.sqlite"
    redis = urlsplit(settings.redis_url or "")
    address = "" if "sentinel" in redis.scheme else redis.netloc.rpartition("@")[2].removesuffix(":6379")
    return f"history-{digest(address, redis.path.strip('/') or '0', settings.namespace)[:8]}.sqlite"
