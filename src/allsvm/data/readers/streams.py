"""Opening a data file or standard input: decompression, and bytes to lines of text."""

import bz2
import gzip
import io
import logging
import lzma
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

from allsvm.errors import InputError
from allsvm.runtime.memory import memory
from allsvm.runtime.messages import shown

MAX_LINE = 64_000_000
HEAD_BYTES = 4 * 2**20
# A larger chunk takes more memory, and a smaller one more calls into Arrow.
CHUNK_CHARACTERS, CHUNK_CELLS = 8_000_000, 1_000_000

# It logs a line for bytes that it cannot decode, which `text_lines` reports better.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Stream:
    name: str
    head: bytes  # the first bytes, which `file` gives again
    file: IO[bytes]
    can_seek: bool


def stream_of(name: str, file: Any) -> Stream:
    if isinstance(file, io.BufferedReader) and file.seekable():
        head = file.read(HEAD_BYTES)
        file.seek(-len(head), io.SEEK_CUR)
        return Stream(name, head, file, can_seek=True)
    # A pipe cannot go back, and a decompressor only by starting again.
    buffered = io.BufferedReader(file, HEAD_BYTES)
    return Stream(name, buffered.peek(), buffered, can_seek=False)


@contextmanager
def open_stream(path: str) -> Iterator[Stream]:
    """The file's bytes, decompressed. "-" is standard input."""
    name = "standard input" if path == "-" else path
    try:
        with ExitStack() as stack:
            file = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
            stream = stream_of(name, file)
            for magic, module in ((rb"\x1f\x8b", gzip), (rb"BZh\d1AY", bz2), (rb"\xfd7zXZ", lzma)):
                if re.match(magic, stream.head):
                    stream = stream_of(name, stack.enter_context(module.open(stream.file)))
            yield stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise InputError(f"Cannot read {name}: {cause}.") from None


def seekable(stream: Stream) -> IO[bytes]:
    """The stream as a file that can seek, which formats with their index at the end need."""
    if stream.can_seek:
        return stream.file
    copy = io.BytesIO()
    while block := stream.file.read(16 * HEAD_BYTES):
        check_memory(stream.name, copy.tell())
        copy.write(block)
    copy.seek(0)
    return copy


def rows_a_chunk(n_columns: int) -> int:
    """Each column of each chunk has a fixed cost, so a wide table gets a minimum of rows."""
    return max(200, CHUNK_CELLS // n_columns)


def check_memory(name: str, n_bytes: int) -> None:
    if n_bytes > (free := memory().free):
        raise InputError(
            f"{name} needs over {n_bytes / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is "
            "free. Use fewer rows or columns."
        )


def find_text_encoding(stream: Stream) -> str:
    end = len(stream.head)
    while len(stream.head) == HEAD_BYTES and end > 4 and stream.head[end - 1] >= 0x80:
        end -= 4  # The sample must not end inside a character.
    with suppress(UnicodeError):
        stream.head[:end].decode()
        return "utf-8"
    from bs4 import UnicodeDammit  # It takes longer to import than a small file takes to read.

    guess = UnicodeDammit(stream.head[:end], user_encodings=["cp1252"])
    return guess.original_encoding or "utf-8"


def next_lines(lines: Iterator[str], n_characters: int, most: int = 200_000) -> list[str]:
    """Lines until they hold this many characters."""
    taken = []
    for line in islice(lines, most):
        taken.append(line)
        if (n_characters := n_characters - len(line)) <= 0:
            break
    return taken


def text_lines(stream: Stream, encoding: str) -> Iterator[str]:
    """The lines with their ends, whichever kind those are."""
    try:
        text = io.TextIOWrapper(stream.file, encoding, newline="")
        line = text.readline(MAX_LINE + 1).removeprefix("\ufeff")
        if re.search("[\0-\x08]", line.rstrip("\0\r\n")[:40]):
            raise InputError(
                f"{stream.name} is not a table, a LIBSVM file or another format that allsvm reads. "
                "If it is text, name its encoding, as in --encoding utf-16-le."
            )
        while line:
            if len(line) > MAX_LINE:
                raise InputError(f"{stream.name} has a line of over {MAX_LINE:,} characters.")
            yield line
            line = text.readline(MAX_LINE + 1)
    except LookupError:
        raise InputError(f"Unknown encoding {shown(encoding)}. Try utf-8 or cp1252.") from None
    except UnicodeError:
        raise InputError(
            f"{stream.name} is not all {encoding} text. Name its encoding, as in "
            "--encoding cp1252, or save it as UTF-8."
        ) from None
