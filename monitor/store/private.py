"""The Redis that `serve` runs for itself when it is given none."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO
from urllib.parse import quote

import redis

from monitor.errors import InputError
from monitor.settings import Settings

_SOCKET, _LOG = "redis.sock", "redis.log"
_LONGEST_SOCKET_PATH = 100
_OPTIONS = (
    *("--port", "0", "--unixsocket", _SOCKET, "--appendonly", "yes", "--save", "", "--loglevel", "warning"),
    *("--rdbcompression", "no"),  # The large values are compressed already.
)

# The shell becomes the server, and leaves a watcher that ends it when our end of the pipe closes. The kernel
# closes that end however this process dies.
_TIED_TO_US = '{ { read _ <&3; kill $$; } & } 3<&0; exec "$@"'


@contextmanager
def redis_url(settings: Settings, *, create: bool, join: bool = False) -> Iterator[str]:
    """The URL given, or that of the private Redis. `create` allows a new folder, and `join` one that is in use."""
    if settings.redis_url:
        if settings.fsync_always:
            raise InputError("--fsync-always is for the private Redis; give your own `appendfsync always` instead")
        yield settings.redis_url
        return
    folder = settings.data_dir.resolve()
    if not create and not (folder / _LOG).exists():
        raise InputError(f"there is no Toolwatch data in {folder}; give --data-dir or --redis-url")
    with ExitStack() as stack:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            ownership = stack.enter_context((folder / "owner.lock").open("w"))
        except OSError as error:
            raise InputError(f"--data-dir cannot be used: {error}") from error
        url = f"unix://{quote(str(_short(folder, stack) / _SOCKET))}"
        try:
            fcntl.flock(ownership, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if not join:
                raise InputError(f"another Toolwatch uses {folder}; give --data-dir or --redis-url") from None
        else:
            stack.enter_context(_running(folder, url, "always" if settings.fsync_always else "everysec"))
        yield url


def _short(folder: Path, stack: ExitStack) -> Path:
    if len(os.fsencode(folder / _SOCKET)) <= _LONGEST_SOCKET_PATH:
        return folder
    link = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "data"
    if len(os.fsencode(link / _SOCKET)) > _LONGEST_SOCKET_PATH:
        raise InputError("--data-dir and TMPDIR are both too long a path for Redis's socket; shorten one of them")
    link.symlink_to(folder)
    return link


@contextmanager
def _running(folder: Path, url: str, appendfsync: str) -> Iterator[None]:
    command, stopping = [_program(), *_OPTIONS, "--appendfsync", appendfsync], threading.Event()
    with (folder / "server.lock").open("w") as lock, (folder / _LOG).open("w") as log:
        # The server inherits this lock, so here we wait for the one of a killed Toolwatch to finish writing.
        fcntl.flock(lock, fcntl.LOCK_EX)
        server = _start(command, folder, lock, log)

        def restart_when_it_dies() -> None:
            nonlocal server
            while not stopping.wait(1):
                if server.poll() is not None:
                    server.communicate()
                    server = _start(command, folder, lock, log)

        keeper = threading.Thread(target=restart_when_it_dies, daemon=True)
        try:
            _await_answer(server, url, folder)
            keeper.start()
            yield
        finally:
            stopping.set()
            if keeper.is_alive():
                keeper.join()
            server.communicate()


def _start(command: list[str], folder: Path, lock: IO[str], log: IO[str]) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        ["/bin/sh", "-c", _TIED_TO_US, "sh", *command],
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        pass_fds=[lock.fileno()],
        start_new_session=True,  # Ctrl-C must not reach it before we have drained.
    )


def _await_answer(server: "subprocess.Popen[bytes]", url: str, folder: Path) -> None:
    with redis.Redis.from_url(url, protocol=2) as client:
        while server.poll() is None:
            with suppress(redis.ConnectionError, redis.TimeoutError):
                client.ping()
                return
            time.sleep(0.02)
    raise InputError(f"the private Redis did not start:\n{(folder / _LOG).read_text(errors='replace')[-2000:]}")


def _program() -> str:
    path = os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])
    if found := shutil.which("redis-server", path=path) or shutil.which("valkey-server", path=path):
        return str(Path(found).absolute())
    raise InputError(
        "no redis-server or valkey-server (7.0 or newer) is on PATH. Install one with `apt-get install redis-server`, "
        "`brew install redis` or `conda install -c conda-forge redis-server`, or give --redis-url."
    )
