"""Bytes to lines, in one pass, whatever the encoding and the line ends."""

import codecs
import io
from collections.abc import Iterable, Iterator
from typing import IO

from winnow.data.row import MAX_ROW_CHARACTERS, too_long
from winnow.encoding import detect, undecodable
from winnow.errors import InputError

_BLOCK = 1 << 18


def decode(stream: IO[bytes], name: str, encoding: str | None) -> Iterator[str]:
    """Blocks of text, with every line end as "\\n". With no `encoding`, it is detected."""
    block, line = stream.read(_BLOCK), 1
    encoding = encoding or detect(block, name)
    decoder = codecs.getincrementaldecoder(encoding)()
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    while True:
        try:
            text = newlines.decode(decoder.decode(block, final=not block), final=not block)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].count(b"\n")
            raise undecodable(name, line, encoding) from None
        if line == 1 and "\0" in text[:16]:
            raise InputError(f"{name}: not a text file, nor any format of table that winnow reads")
        line += text.count("\n")
        if text:
            yield text
        if not block:
            return
        block = stream.read(_BLOCK)


def lines(blocks: Iterable[str], name: str) -> Iterator[str]:
    """Lines without their ends. Only "\\n" ends one: U+2028 and the like are part of the text."""
    pending, size, line = list[str](), 0, 1
    for block in blocks:
        first, *rest = block.split("\n")
        pending.append(first)
        size += len(first)
        if size > MAX_ROW_CHARACTERS:
            raise too_long(f"{name}, line {line}")
        if rest:
            yield "".join(pending)
            yield from rest[:-1]
            pending, size, line = [rest[-1]], len(rest[-1]), line + len(rest)
    if size:
        yield "".join(pending)
