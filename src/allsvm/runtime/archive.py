"""The container of model files and checkpoints: a ZIP of JSON, arrays and their checksum."""

import hashlib
import io
import json
import math
import os
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from allsvm.errors import InputError
from allsvm.runtime.atomic import FilePath, atomic_write

VERSION = 2
MAX_BYTES = 16 * 2**30
MAX_DOCUMENT_BYTES = 64 * 2**20
MAX_ARRAYS = 10_000
# We never compress. A file that somebody has repacked may grow this much, past its first 64 MiB.
MAX_EXPANSION = 20
ARRAY_KINDS = "biufUSMm"

_DOCUMENT, _CHECKSUM = "allsvm.json", "sha256"
_CHUNK = 2**22
# What zipfile, json and NumPy raise for bytes that make no sense.
_NONSENSE = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    ArithmeticError,
    EOFError,
    LookupError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


def require(holds: Any, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


@contextmanager
def reporting_damage(path: FilePath) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _NONSENSE as error:
        cause = ascii(str(error)[:200])[1:-1]
        raise InputError(f"{path} is damaged or has been altered: {cause}.") from None


def write_archive(
    path: FilePath, content: Any, arrays: Mapping[str, np.ndarray], kind: str = "allsvm"
) -> None:
    """The same content always gives the same bytes. `kind` tells a model from other files."""
    document = {"format": kind, "version": VERSION, "content": content}
    text = json.dumps(document, allow_nan=False).encode()
    members = {_DOCUMENT: [memoryview(text)]}
    members |= {f"{name}.npy": _npy_pieces(array) for name, array in arrays.items()}
    sizes = [sum(piece.nbytes for piece in pieces) for pieces in members.values()]
    _check_sizes("This model", [*sizes, 64], len(text), sum(sizes))
    digests = []
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for (name, pieces), size in zip(members.items(), sizes, strict=True):
            digest, entry = hashlib.sha256(), zipfile.ZipInfo(name)
            entry.file_size = size
            with archive.open(entry, "w") as member:
                for piece in pieces:
                    member.write(piece)
                    digest.update(piece)
            digests.append((name, digest.hexdigest()))
        archive.writestr(zipfile.ZipInfo(_CHECKSUM), _checksum(digests))


def _npy_pieces(array: np.ndarray) -> list[memoryview]:
    array, header = np.asarray(array, order="C"), io.BytesIO()
    npy.write_array_header_1_0(header, npy.header_data_from_array_1_0(array))
    return [header.getbuffer(), array.reshape(-1).view(np.uint8).data]


def _checksum(digests: Iterable[tuple[str, str]]) -> bytes:
    lines = "".join(f"{digest}  {name}\n" for name, digest in sorted(digests))
    return hashlib.sha256(lines.encode()).hexdigest().encode()


def _check_sizes(subject: Any, sizes: list[int], document: int, packed: int) -> None:
    most = min(MAX_BYTES, MAX_DOCUMENT_BYTES + MAX_EXPANSION * packed)
    for found, limit, unit in (
        (sum(sizes), most, "bytes when unpacked"),
        (document, MAX_DOCUMENT_BYTES, "bytes of JSON"),
        (len(sizes) - 2, MAX_ARRAYS, "arrays"),
    ):
        if found > limit:
            raise InputError(f"{subject} has {found:,} {unit}, and the limit is {limit:,}.")


def read_archive(path: FilePath, kind: str = "allsvm") -> tuple[Any, dict[str, np.ndarray]]:
    """What `write_archive` was given. Raises InputError for a file of any other kind."""
    with Path(path).open("rb") as file, reporting_damage(path):
        if not file.seekable():
            raise InputError(f"{path} is a pipe, and a model must be read from a file.")
        opening = file.read(30 + len(_DOCUMENT))
        if not zipfile.is_zipfile(file):
            if b"PK\3\4".startswith(opening[:4]) and _DOCUMENT.encode().startswith(opening[30:]):
                raise InputError(f"{path} is cut short. Copy or save the model again.")
            raise _foreign(path)
        try:
            with zipfile.ZipFile(file) as archive:
                if _DOCUMENT not in archive.namelist():
                    require(opening[30:] != _DOCUMENT.encode(), "its list of contents is wrong")
                    raise _foreign(path)
                return _read_members(path, archive, os.fstat(file.fileno()).st_size, kind)
        except OSError as error:  # Such as a seek to before the start.
            raise ValueError(error) from None


def _foreign(path: FilePath) -> InputError:
    return InputError(
        f"{path} is not an allsvm model file. Those come from `allsvm train -o` or `allsvm.save`."
    )


def _read_members(
    path: FilePath, archive: zipfile.ZipFile, packed: int, kind: str
) -> tuple[Any, dict[str, np.ndarray]]:
    entries = archive.infolist()
    sizes, document_size = [e.file_size for e in entries], archive.getinfo(_DOCUMENT).file_size
    _check_sizes(path, sizes, document_size, packed)
    # zipfile bounds the output of these two methods only.
    methods = {entry.compress_type for entry in entries}
    require(methods <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}, "unknown compression")
    with archive.open(_DOCUMENT) as member:
        text = member.read(document_size)
    document = json.loads(text)
    if not isinstance(document, dict) or document.get("format") != kind:
        raise _foreign(path)
    version = document.get("version")
    require(type(version) is int and version > 0, "it has no version")
    if document["version"] > VERSION:
        raise InputError(
            f"{path} is from a newer version of allsvm: its format is {version}, and this one "
            f"reads up to {VERSION}. Upgrade allsvm."
        )
    arrays, digests = {}, [(_DOCUMENT, hashlib.sha256(text).hexdigest())]
    for entry in entries:
        if entry.filename not in (_DOCUMENT, _CHECKSUM):
            with archive.open(entry) as member:
                array, digest = _read_array(member, entry.file_size)
            arrays[entry.filename.removesuffix(".npy")] = array
            digests.append((entry.filename, digest))
    with archive.open(_CHECKSUM) as member:
        require(member.read(65) == _checksum(digests), "its checksum does not match")
    return document["content"], arrays


def _read_array(member: IO[bytes], size: int) -> tuple[np.ndarray, str]:
    """`np.load` would allocate whatever the header claims."""
    header = member.read(10)
    header += member.read(int.from_bytes(header[8:], "little"))
    stream = io.BytesIO(header)
    require(npy.read_magic(stream) == (1, 0), "an array's header is unknown")
    with warnings.catch_warnings(action="ignore"):  # of a header's odd syntax
        shape, by_column, dtype = npy.read_array_header_1_0(stream)
    require(dtype.kind in ARRAY_KINDS and dtype.itemsize and not by_column, "an array is not plain")
    require(len(header) + math.prod(shape) * dtype.itemsize == size, "an array's size is wrong")
    array, digest = np.empty(shape, dtype), hashlib.sha256(header)
    target = array.reshape(-1).view(np.uint8).data
    for start in range(0, len(target), _CHUNK):
        chunk = member.read(_CHUNK)
        target[start : start + _CHUNK] = chunk
        digest.update(chunk)
    array = array.astype(dtype.newbyteorder("="), copy=False)
    if dtype.kind == "U":
        require((array.reshape(-1).view(np.uint32) <= 0x10FFFF).all(), "a label is not text")
    return array, digest.hexdigest()
