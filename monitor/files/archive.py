"""Inspect's .eval files: a zip with a header, and one JSON file for each sample."""

import sys
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from monitor.errors import InputError

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:  # Inspect compresses with zstd, which older Pythons cannot read in a zip.
    from backports.zstd import ZstdError, zipfile

_HEADERS = ("header.json", "_journal/start.json")  # A log that is still being written has only the second.
_OTHER_ZIP = "the file is a zip, but not a whole Inspect log; unpack it first"


def members(file: BinaryIO, *, most_each: int, most_in_all: int) -> Iterator[bytes]:
    """The header's JSON, and then each sample's. The limits are in unpacked bytes."""
    if not zipfile.is_zipfile(file):
        raise InputError(_OTHER_ZIP)
    try:
        with zipfile.ZipFile(file) as archive:
            sizes = {member.filename: member.file_size for member in archive.infolist()}
            names = [name for name in _HEADERS if name in sizes][:1]
            if not names:
                raise InputError(_OTHER_ZIP)
            names += [name for name in sizes if name.startswith("samples/") and name.endswith(".json")]
            if max(sizes[name] for name in names) > most_each or sum(sizes[name] for name in names) > most_in_all:
                raise InputError("the Inspect log unpacks to more than the limit for a packed file")
            yield from map(archive.read, names)
    except (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise InputError(f"the zip data is damaged or locked: {error}") from error
