"""The connection to history's database: where it is, its schema, and what counts as an outage."""

import asyncio
import os
import re
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, exc, func, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.schema import CreateSchema

from monitor.errors import InputError, Unavailable
from monitor.history.index.terms import hash64
from monitor.history.location import sqlite_file
from monitor.settings import Settings

AWAY = "database_down"  # The reason of `Unavailable`.
READ_SECONDS = 15.0
_THREADS = 6
_EXAMPLE = "An example: postgresql://toolwatch@db.example:5432/toolwatch"
_SQLITE_PRAGMAS = (
    "page_size = 16384",  # A run's body would leave half of a smaller page empty.
    "auto_vacuum = INCREMENTAL",
    "journal_mode = WAL",
    "journal_size_limit = 33554432",
    "synchronous = FULL",  # Redis lets a run go on the strength of this commit.
    "secure_delete = ON",
    "temp_store = MEMORY",  # A container may have no other folder to write to.
)
_POSTGRES_DEFAULTS = {"connect_timeout": "3", "tcp_user_timeout": "10000", "application_name": "toolwatch"}
_POSTGRES_SESSION = {
    "jit": "off",
    "work_mem": "32MB",  # With less, the problems of a million runs are sorted on disk.
    "random_page_cost": "1.1",  # That of an SSD. At the default, a scan looks cheaper than the inverted index.
    "max_parallel_workers_per_gather": "0",  # Each worker would repeat the search of that index.
}

_Result = TypeVar("_Result")
_migrating = threading.Lock()  # Alembic keeps its context in a global.


class Sql:
    """Connects on first use, so that `serve` starts while the database is away."""

    def __init__(self, settings: Settings) -> None:
        self.engine = _postgres(settings) if settings.database_url else _sqlite(sqlite_file(settings))
        self.failure: str | None = None  # Why the latest call failed, if it did.
        self._settings, self._namespace, self._migrated = settings, settings.namespace, False
        # Threads of its own: a database that hangs must not take those in which runs are checked.
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="history")

    def __reduce__(self) -> tuple[type, tuple[Settings], dict[str, bool]]:
        """A child process makes its own connections, and need not check the schema again."""
        return Sql, (self._settings,), {"_migrated": self._migrated}

    async def run(self, work: Callable[[Connection], _Result], *, seconds: float | None = READ_SECONDS) -> _Result:
        """Calls `work` in a thread, and commits what it did."""
        try:
            async with asyncio.timeout(seconds):
                result = await asyncio.get_running_loop().run_in_executor(self._threads, self.call, work)
        except TimeoutError:
            self.failure = f"History's database gave no answer in {seconds:g} s."
            raise Unavailable(AWAY, self.failure) from None
        except Unavailable as error:
            self.failure = str(error)
            raise
        self.failure = None
        return result

    def call(self, work: Callable[[Connection], _Result]) -> _Result:
        """Like `run`, in this thread."""
        try:
            with self.engine.connect() as connection:
                if not self._migrated:
                    self._migrate(connection)
                result = work(connection)
                connection.commit()
                return result
        except (exc.IntegrityError, exc.DataError):
            raise  # Our own fault, which no wait will mend.
        except exc.DBAPIError as error:
            cause = str(error.orig).partition("\n")[0]
            raise Unavailable(AWAY, f"History's database cannot be used: {cause}") from error

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self.engine.dispose()

    def _migrate(self, connection: Connection) -> None:
        with _migrating:
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(select(func.pg_advisory_xact_lock(hash64(self._namespace.encode()))))
                if connection.scalar(select(func.current_schema())) is None:
                    connection.execute(CreateSchema(self._namespace))
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", "monitor.history:migrations")
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise InputError(
                    f"a newer Toolwatch has written history's database ({error}). Nothing was changed. Upgrade "
                    "Toolwatch, or choose another --database-url or --data-dir."
                ) from error
            connection.commit()
            self._migrated = True


def upsert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that takes ON CONFLICT, which both databases spell alike."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def _sqlite(file: Path) -> Engine:
    if not file.exists():  # Closing any descriptor of the file would release this process's locks on it.
        os.close(os.open(file, os.O_CREAT | os.O_WRONLY, 0o600))
    engine = create_engine(URL.create("sqlite", database=str(file)), connect_args={"timeout": 30}, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for pragma in _SQLITE_PRAGMAS:
            # Setting this one takes the write lock, and works only on a file with no tables.
            if not (pragma.startswith("auto_vacuum") and connection.execute("PRAGMA page_count").fetchone()[0]):
                connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgres(settings: Settings) -> Engine:
    try:
        url = make_url((settings.database_url or "").strip())
    except (exc.ArgumentError, ValueError):
        # The parser's own message would quote the password.
        raise InputError(f"--database-url is not a URL. {_EXAMPLE}") from None
    if not re.fullmatch(r"postgres(ql)?(\+\w+)?", url.drivername):
        raise InputError(f"--database-url must name PostgreSQL; leave it out to use SQLite in --data-dir. {_EXAMPLE}")
    if "@" in (url.host or ""):
        raise InputError("--database-url is not valid: percent-encode its password, or use TOOLWATCH_DATABASE_PASSWORD")
    url = url.set(
        drivername="postgresql+psycopg",
        password=url.password or settings.database_password,
        query={**_POSTGRES_DEFAULTS, **url.query},
    )
    # A prepared statement would be planned once for all terms, though the best plan depends on how common they are.
    engine = create_engine(url, pool_pre_ping=True, hide_parameters=True, connect_args={"prepare_threshold": None})
    schema = engine.dialect.identifier_preparer.quote_identifier(settings.namespace)

    @event.listens_for(engine, "connect", insert=True)
    def configure(connection: Any, _: object) -> None:
        for setting in ({"search_path": schema} | _POSTGRES_SESSION).items():
            connection.execute("SELECT set_config(%s, %s, false)", setting)
        connection.commit()

    return engine
