"""From a path or standard input to bytes, and from bytes to text."""

import codecs
import gzip
import io
import math
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import charset_normalizer

from nearkin.files.formats import SIGNATURE_BYTES, format_of
from nearkin.utils.errors import InputError

STDIN = "-"
_ENCODING_BYTES = 1 << 22  # bytes that show the encoding
# Tables hold too little prose to tell many code pages apart. With more to choose from, plain
# UTF-8 and Western files come out as Korean or Czech. The others need --encoding.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "cp1251"]


class _Rejoined(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe cannot be rewound."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._head.readinto(buffer) or self._rest.readinto(buffer)  # type: ignore[attr-defined]


def peek(stream: IO[bytes], size: int) -> tuple[bytes, IO[bytes]]:
    """The first `size` bytes, and a stream that still starts with them."""
    head = stream.read(size)
    if len(head) < size:
        return head, io.BytesIO(head)
    if isinstance(stream, io.BufferedReader) and stream.seekable():
        stream.seek(-len(head), io.SEEK_CUR)
        return head, stream
    return head, io.BufferedReader(_Rejoined(head, stream))


@contextmanager
def open_bytes(path: Path | None, source: str) -> Iterator[IO[bytes]]:
    """The contents of a local file, or of standard input for None, unpacked if gzipped."""
    if path and path.is_dir():
        raise InputError(f"{source} is a folder. Name a file in it.")
    try:
        with ExitStack() as stack:
            raw = stack.enter_context(path.open("rb")) if path else sys.stdin.buffer
            magic, stream = peek(raw, 2)
            yield gzip.GzipFile(fileobj=stream) if magic == b"\x1f\x8b" else stream  # type: ignore[misc]
    except FileNotFoundError:
        hint = " Only local files are read: download it first." if "://" in source else ""
        raise InputError(f"{source} does not exist.{hint}") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{source} is a damaged or truncated gzip file ({error}).") from None
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error.strerror or error}.") from None


def examine(path: Path) -> tuple[str | None, bool]:
    """The format of a file that an output would replace, and whether it is gzipped.

    The format is None if there is nothing to lose, and "binary" if it is neither known nor text.
    """
    if not path.is_file() or not path.stat().st_size:
        return None, False
    with open_bytes(path, str(path)) as stream:
        head = stream.read(SIGNATURE_BYTES)
    stays_sparse = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE))
    found = format_of(head)
    is_binary = found == "text" and b"\0" in head.rstrip(b"\0") and not stays_sparse
    return "binary" if is_binary else found, isinstance(stream, gzip.GzipFile)


def _whole_lines(stream: IO[bytes], size: int) -> bytes:
    if not (isinstance(stream, io.BufferedReader) and stream.seekable()):
        return stream.read(size) + stream.readline()
    start = stream.tell()  # looking ahead for the line's end saves copying the block
    stream.seek(start + size)
    rest = len(stream.readline())
    stream.seek(start)
    return stream.read(size + rest)


class Text:
    """Hands out a stream's lines in UTF-8, whatever its own encoding."""

    def __init__(
        self, stream: IO[bytes], source: str, encoding: str | None = None, usual: str | None = None
    ) -> None:
        """`usual` is the encoding of the training file, for when this one is not UTF-8."""
        head, self._bytes = peek(stream, _ENCODING_BYTES)
        self.source = source
        try:
            self.encoding = codecs.lookup(encoding or self._detect(head, usual)).name
            self.is_old_mac = b"\n" not in head and b"\r" in head  # whose line ends become \n
            self._text = None  # UTF-8 is passed on undecoded
            if self.is_old_mac or self.encoding not in ("utf-8", "ascii"):
                newline = None if self.is_old_mac else "\n"
                self._text = io.TextIOWrapper(self._bytes, self.encoding, newline=newline)
        except LookupError:
            raise InputError(f"--encoding {encoding} is unknown. Try utf-8 or cp1252.") from None

    def _detect(self, head: bytes, usual: str | None) -> str:
        choices = ["ascii", *_ENCODINGS]
        if len(head) == _ENCODING_BYTES:
            end = max(head.rfind(b"\n"), head.rfind(b"\r"))
            head = head[: end + end % 2]  # whole lines, and whole UTF-16 units
            choices = _ENCODINGS  # the start of a file cannot show that all of it is ASCII
        # The detector expects prose, so it may reject no encoding for looking garbled.
        matches = charset_normalizer.from_bytes(
            head, cp_isolation=choices, preemptive_behaviour=False, threshold=math.inf
        )
        # Other bytes are hardly ever valid UTF-8 by chance.
        match = min(
            matches, key=lambda m: (m.encoding != "utf_8", m.encoding != usual), default=None
        )
        if match is None:
            raise InputError(
                f"{self.source} is not text in an encoding that can be told, nor a format that "
                "is read. If it is text, give its --encoding, such as cp1252, cp1251 or cp932."
            )
        return match.encoding

    def read(self, size: int) -> bytes:
        """About `size` bytes, up to the end of a line, less any NULs after the last line."""
        try:
            if self._text:
                data = (self._text.read(size) + self._text.readline()).encode()
            else:
                data = _whole_lines(self._bytes, size)
                if not data.isascii():
                    data.decode(self.encoding)
        except UnicodeError as error:
            near = ""
            if isinstance(error, UnicodeDecodeError):
                near = f" near {error.object[max(error.start - 15, 0) : error.end + 15]!r}"
            raise InputError(
                f"{self.source} is not {self.encoding} text{near}. "
                "Give its --encoding, such as cp1252."
            ) from None
        if data.endswith(b"\0") and (rest := data.rstrip(b"\0"))[-1:] in b"\r\n":
            return rest
        return data

    def lines(self, head: str) -> Iterator[str]:
        """The lines of `head`, and then all that are left."""
        lines, number = io.StringIO(head, newline="").readlines(), 1
        while lines:
            yield from lines
            self.refuse_nul(data := self.read(_ENCODING_BYTES), number := number + len(lines))
            lines = io.StringIO(data.decode(), newline="").readlines()

    def refuse_nul(self, data: bytes, first_line: int) -> None:
        if (at := data.find(b"\0")) >= 0:
            line = first_line + data.count(b"\n", 0, at)
            raise InputError(
                f"{self.source}, line {line} holds NUL bytes, so the file is damaged or is not "
                "text. If it is UTF-16 without a byte-order mark, give --encoding utf-16-le."
            )
