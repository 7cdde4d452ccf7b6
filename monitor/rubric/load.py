"""Finds and reads rubric files."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from monitor.errors import InputError
from monitor.rubric.records import Rubric

LARGEST_BYTES = 2**20

_PACKAGE = Path(__file__).parent.parent
_DEFAULT_IN_WHEEL = _PACKAGE / "default-rubric.yaml"
_DEFAULT_IN_CHECKOUT = _PACKAGE.parent / "rubrics" / "default.yaml"


def load_rubrics(path: Path | None) -> tuple[Rubric, ...]:
    """The rubrics of a file or a folder, or the default rubric."""
    rubrics, errors = load_each(path, {})
    if errors:
        raise errors[0]
    return tuple(rubrics.values())


def load_each(path: Path | None, last_good: Mapping[Path, Rubric]) -> tuple[dict[Path, Rubric], list[InputError]]:
    """The rubric of each file, and why some did not load. Those keep their last good version, if they have one."""
    if path is None:
        path = _DEFAULT_IN_WHEEL if _DEFAULT_IN_WHEEL.exists() else _DEFAULT_IN_CHECKOUT
    try:
        files = _files(path)
    except InputError as error:
        return dict(last_good), [error]
    read: dict[Path, Rubric] = {}
    errors: dict[Path, InputError] = {}
    for file in files:
        try:
            read[file] = _read(file)
        except InputError as error:
            errors[file] = error
    while True:
        rubrics = {file: rubric for file in files if (rubric := read.get(file) or last_good.get(file))}
        if not (clashes := _name_clashes(rubrics, last_good)):
            return rubrics, list(errors.values())
        errors |= clashes
        read = {file: rubric for file, rubric in read.items() if file not in clashes}


def _file_stamps(path: Path) -> list[tuple[str, int, int, int]] | None:
    """Changes whenever a rubric file does. None if they cannot be read."""
    try:
        return [(file.name, (s := file.stat()).st_ino, s.st_ctime_ns, s.st_size) for file in _files(path)]
    except (InputError, OSError):
        return None


class CachedRubrics:
    """For a process that has no loop to watch files in: each use checks whether they have changed."""

    def __init__(self, path: Path) -> None:
        self._path, self._stamps = path, _file_stamps(path)
        self._by_file, errors = load_each(path, {})
        if errors:
            raise errors[0]

    def current(self) -> tuple[Rubric, ...]:
        """A broken edit must not stop a running agent, so it is only a warning."""
        if (stamps := _file_stamps(self._path)) != self._stamps:
            self._by_file, errors = load_each(self._path, self._by_file)
            self._stamps = stamps
            for error in errors:
                warnings.warn(f"{error}. Its last good version applies.", stacklevel=3)
        return tuple(self._by_file.values())


def json_schema() -> dict[str, Any]:
    """For editors. It cannot express all that loading checks, such as the names in a condition."""
    sections = msgspec.json.schema(Rubric)["$defs"]
    for section in sections.values():
        section["additionalProperties"] = False
        for key in section["properties"].values():
            if key.get("items") == {"type": "string"}:
                key["type"] = ["array", "string"]
    rubric = sections.pop("Rubric")
    del rubric["required"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **rubric, "$defs": sections}


def _name_clashes(rubrics: Mapping[Path, Rubric], last_good: Mapping[Path, Rubric]) -> dict[Path, InputError]:
    """A name stays with the file that had it."""
    owners = {rubric.name: file for file, rubric in reversed(list(rubrics.items()))}
    owners |= {old.name: file for file, old in last_good.items() if file in rubrics and rubrics[file].name == old.name}
    return {
        file: InputError(f"{file}: name: {rubric.name!r} is taken by {owners[rubric.name]}; rename one")
        for file, rubric in rubrics.items()
        if owners[rubric.name] != file
    }


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename or path}: the rubric cannot be read: {error.strerror}") from error


def _files(path: Path) -> list[Path]:
    with _reading(path):
        if not path.is_dir():
            return [path]
        # Hidden entries are editors' locks, and the folders behind a Kubernetes ConfigMap's links.
        visible = [file for file in path.iterdir() if not file.name.startswith(".")]
    files = sorted(file for file in visible if file.suffix.lower() in (".yaml", ".yml"))
    if not files:
        raise InputError(f"{path}: no rubric is in this folder; a rubric's name ends in .yaml or .yml")
    return files


def _read(file: Path) -> Rubric:
    from monitor.rubric import document  # Only a process that loads rubrics pays for the YAML parser.

    with _reading(file), file.open("rb") as stream:
        data = stream.read(LARGEST_BYTES + 1)
    if len(data) > LARGEST_BYTES:
        raise InputError(f"{file}: the rubric is larger than 1 MiB; split it into several files")
    return document.read(data, Rubric, source=str(file), defaults={"name": file.stem})
