"""A stored run as rows, and back. Only the writer calls what writes, and only with the write lock held."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import msgspec
from msgspec import structs
from sqlalchemy import BigInteger, ColumnElement, Connection, bindparam, delete, exists, func, insert, select, update

from monitor import codec
from monitor.faults import problems_of
from monitor.history import compression, trends
from monitor.history.facets import facets_of, words_of
from monitor.history.index import Terms, index_for
from monitor.history.index.terms import hash64
from monitor.history.tables import bodies, faults, judged, prompts, runs, state
from monitor.store.runs import Stored
from monitor.store.upgrade import IN_OLD_TRENDS
from monitor.trajectory import Tool, Trajectory

# What a run takes beyond its body and terms, in rows' headers and in indexes; and what each of its faults takes.
_RUN_BYTES, _FAULT_BYTES = {"sqlite": 400, "postgresql": 750}, 300
_TERM_COPIES = 2  # In the run's row, and in the inverted index.

_decode_record = msgspec.json.Decoder(Trajectory).decode
_decode_fields = msgspec.msgpack.Decoder(dict[str, bytes]).decode


def read(connection: Connection, where: ColumnElement[bool]) -> list[Stored]:
    """The runs that meet a condition on `runs`, newest first."""
    columns = runs.c.at, bodies.c.record, bodies.c.fields, runs.c.instructions, runs.c.tools
    found = connection.execute(select(*columns).join(bodies, bodies.c.at == runs.c.at).where(where)).all()
    hashes = {key for row in found for key in (row.instructions, row.tools)} - {None}
    unpack, shared = compression.decompressor(), dict[int | None, Any]({None: None})
    for key, body in connection.execute(select(prompts).where(prompts.c.hash.in_(hashes))) if hashes else ():
        shared[key] = msgspec.json.decode(unpack(body), type=str | tuple[Tool, ...])
    return [
        Stored(
            structs.replace(_decode_record(unpack(record)), instructions=shared[instructions], tools=shared[tools]),
            at,
            _decode_fields(fields) if fields else {},
        )
        for at, record, fields, instructions, tools in sorted(found, key=lambda row: -row.at)
        if instructions in shared and tools in shared  # Or else it was removed between the two reads.
    ]


def write(connection: Connection, changed: Sequence[Stored], missed: int = 0) -> int:
    """Adds the runs that are new, merges the fields of the others, and says how many were new.

    `missed` is the time of the newest run that Redis dropped before it could be copied.
    """
    known = {stored.id: stored for stored in read(connection, runs.c.id.in_([stored.id for stored in changed]))}
    new = _with_free_keys(connection, [stored for stored in changed if stored.id not in known])
    merged = [known[stored.id].with_fields(stored.fields) for stored in changed if stored.id in known]
    merged = [stored for stored in merged if stored.fields != known[stored.id].fields]
    if not (new or merged):
        return 0
    _clear_derived(connection, [stored.at for stored in merged])
    derived = _derive(connection, [*merged, *new])
    _account(connection, _update(connection, merged, known, derived) + _insert(connection, new, derived))
    trends.add(connection, _to_count(connection, new, missed))
    return len(new)


def remove(connection: Connection, keys: Sequence[int]) -> int:
    """Says how many of the runs there were."""
    columns = runs.c.bytes, runs.c.instructions, runs.c.tools
    gone = connection.execute(delete(runs).where(runs.c.at.in_(keys)).returning(*columns)).all()
    connection.execute(delete(bodies).where(bodies.c.at.in_(keys)))
    _clear_derived(connection, keys)
    unused = delete(prompts).where(
        prompts.c.hash.in_({key for row in gone for key in (row.instructions, row.tools)} - {None}),
        ~exists().where(runs.c.instructions == prompts.c.hash),
        ~exists().where(runs.c.tools == prompts.c.hash),
    )
    freed = sum(connection.scalars(unused.returning(func.length(prompts.c.body))))
    _account(connection, -freed - sum(row.bytes for row in gone))
    return len(gone)


def _with_free_keys(connection: Connection, new: Sequence[Stored]) -> list[Stored]:
    """Two evaluators may store runs in the same microsecond. The later one gets the next that is free."""
    taken = set(connection.scalars(select(runs.c.at).where(runs.c.at.in_([stored.at for stored in new]))))
    wanted, placed = {stored.at for stored in new}, []
    for stored in new:
        at = stored.at
        while at in taken or (at not in wanted and connection.scalar(select(runs.c.at).where(runs.c.at == at))):
            taken.add(at)
            at += 1
        taken.add(at)
        placed.append(structs.replace(stored, at=at))
    return placed


def _derive(connection: Connection, changed: Sequence[Stored]) -> dict[int, tuple[bool, int]]:
    """Writes the runs' faults and terms. Returns for each run's key whether it is flagged, and the bytes of these."""
    terms, fault_rows, judged_rows, derived = {}, [], [], {}
    for stored in changed:
        run = stored.trajectory()
        terms[stored.at] = Terms.of(facets_of(stored, run), words_of(run))
        weights = _weights(run)
        judged_rows += [{"at": stored.at, "rubric": rubric, "weight": weight} for rubric, weight in weights.items()]
        fault_rows += (own := _faults(stored, run, weights))
        derived[stored.at] = run.flagged, _TERM_COPIES * terms[stored.at].size + _FAULT_BYTES * len(own)
    index_for(connection.dialect.name).add(connection, terms)
    for table, added in ((faults, fault_rows), (judged, judged_rows)):
        if added:
            connection.execute(insert(table), added)
    return derived


def _weights(run: Trajectory) -> dict[str | None, float]:
    """By rubric. A run that was judged on request is outside the sample, and has none."""
    decided = {verdict.rubric for verdict in run.verdicts if verdict.verdict in ("pass", "fail")}
    return {
        judging.rubric: 1 / judging.chance for judging in run.judging if judging.chance and judging.rubric in decided
    }


def _faults(stored: Stored, run: Trajectory, weights: dict[str | None, float]) -> list[dict[str, Any]]:
    found = []
    for cause, problem in problems_of(run).items():
        names = {name: storable(value) for name, value in (structs.asdict(cause) | {"version": run.version}).items()}
        review = run.decisions.get(cause.id)
        decided = {"decision": review and review.decision, "decided_at": review and review.at}
        share = {"problem": problem, "weight": weights.get(cause.rubric, 0.0) if cause.rubric else 1.0}
        key = {"at": stored.at, "cause": cause.id}
        found.append({**key, "flagged_at": stored.flagged_at(cause), **names, **share, **decided})
    return found


def _clear_derived(connection: Connection, keys: Sequence[int]) -> None:
    if keys:
        for table in (faults, judged):
            connection.execute(delete(table).where(table.c.at.in_(keys)))
        index_for(connection.dialect.name).remove(connection, keys)


def _insert(connection: Connection, new: Sequence[Stored], derived: dict[int, tuple[bool, int]]) -> int:
    """Returns the bytes added."""
    if not new:
        return 0
    pack, shared = compression.compressor(), dict[bytes, int]()

    def share(text: bytes) -> int | None:
        if text != codec.NULL and text not in shared:
            shared[text] = hash64(text)
        return shared.get(text)

    run_rows, body_rows, total = [], [], 0
    for stored in new:
        run, fields, (flagged, size) = stored.record, _packed(stored), derived[stored.at]
        rest, (instructions, tools) = codec.split(run)
        record = pack(rest)
        size += _RUN_BYTES[connection.dialect.name] + len(record) + len(fields or b"")
        body_rows.append({"at": stored.at, "record": record, "fields": fields})
        names = {"id": run.id, "agent": storable(stored.agent), "version": storable(run.version)}
        prompt = {"instructions": share(instructions), "tools": share(tools)}
        run_rows.append({"at": stored.at, "flagged": flagged, "bytes": size, **names, **prompt})
        total += size
    connection.execute(insert(runs), run_rows)
    connection.execute(insert(bodies), body_rows)
    present = set(connection.scalars(select(prompts.c.hash).where(prompts.c.hash.in_(shared.values()))))
    if missing := {key: pack(text) for text, key in shared.items() if key not in present}:
        connection.execute(insert(prompts), [{"hash": key, "body": body} for key, body in missing.items()])
    return total + sum(map(len, missing.values()))


def _update(
    connection: Connection, merged: Collection[Stored], known: dict[str, Stored], derived: dict[int, tuple[bool, int]]
) -> int:
    """Returns the bytes added."""
    if not merged:
        return 0
    rows: list[dict[str, Any]] = []
    for stored in merged:
        fields = _packed(stored) or b""
        growth = len(fields) - len(_packed(known[stored.id]) or b"")
        row = {"key": stored.at, "later": fields, "is_flagged": derived[stored.at][0], "growth": growth}
        rows.append(row | {"name": storable(stored.agent)})
    key = bindparam("key", type_=BigInteger)
    connection.execute(update(bodies).where(bodies.c.at == key).values(fields=bindparam("later")), rows)
    values = {
        "agent": bindparam("name"),
        "flagged": bindparam("is_flagged"),
        "bytes": runs.c.bytes + bindparam("growth"),
    }
    connection.execute(update(runs).where(runs.c.at == key).values(values), rows)
    return sum(row["growth"] for row in rows)


def _to_count(connection: Connection, new: Iterable[Stored], missed: int) -> list[Stored]:
    """The runs that belong in the trends."""
    cut = connection.execute(select(state.c.cut)).scalar_one()
    return [
        stored
        for stored in new
        if stored.at > missed  # Redis drops clean runs first, so those that it left would overstate the flagged share.
        and (stored.at > cut or not stored.fields)  # Or else it was counted and dropped, and a change brought it back.
        and IN_OLD_TRENDS not in stored.fields
    ]


def _account(connection: Connection, growth: int) -> None:
    connection.execute(update(state).values(bytes=state.c.bytes + growth))


def _packed(stored: Stored) -> bytes | None:
    return msgspec.msgpack.encode(stored.fields) if stored.fields else None


def storable(value: str | None) -> str | None:
    """PostgreSQL refuses a NUL in text."""
    return value and value.replace("\0", "\ufffd")
