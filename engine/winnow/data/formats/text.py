"""Bytes to lines, in one pass, whatever the encoding and the line ends."""

import codecs
import io
import logging
import re
from collections.abc import Iterable, Iterator
from typing import IO

from winnow.data.row import MAX_ROW_CHARACTERS, too_long
from winnow.errors import InputError

log = logging.getLogger(__name__)

_BLOCK = 1 << 18
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # starts as UTF-16's mark does, so it comes first
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def decode(stream: IO[bytes], name: str) -> Iterator[str]:
    """Blocks of text, with every line end as "\\n"."""
    block, line = stream.read(_BLOCK), 1
    encoding = _wide_or_marked(block)
    decoder = codecs.getincrementaldecoder(encoding or "ascii")()
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    while True:
        if encoding is None and not block.isascii():  # until here, every encoding agrees
            block += stream.read(_BLOCK)
            encoding = _guess(block, name)
            decoder = codecs.getincrementaldecoder(encoding)()
        try:
            text = newlines.decode(decoder.decode(block, final=not block), final=not block)
        except UnicodeDecodeError as error:
            line += error.object[: error.start].count(b"\n")
            raise InputError(
                f"{name}, line {line}: not {error.encoding.upper()} text. Save the file as UTF-8"
            ) from None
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


def _wide_or_marked(start: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    even, odd = start[0:4096:2].count(0), start[1:4096:2].count(0)
    if max(even, odd) > max(4 * min(even, odd), len(start[:4096]) // 40):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _guess(sample: bytes, name: str) -> str:
    """UTF-8, unless the sample is plainly GBK or Windows-1252. Other text then fails as UTF-8."""
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(sample)
    bad = text.count("\ufffd") - sample.count("\ufffd".encode())
    if not bad and len(sample) > _BLOCK:
        return "utf-8"
    # GBK falls into two-byte UTF-8 by chance, and into longer sequences seldom.
    good = len(re.findall("[\u0800-\ufffc]", text)) + len(re.findall("[\x80-\xff]", text)) / 2
    if good >= max(bad, 1) or (not bad and text.encode() == sample):
        return "utf-8"
    for encoding, title, fits in (
        ("gb18030", "GBK", _is_gbk),
        ("cp1252", "Windows-1252", _is_latin),
    ):
        if fits(sample):
            log.info("%s is not UTF-8: reading it as %s", name, title)
            return encoding
    return "utf-8"


def _is_gbk(sample: bytes) -> bool:
    try:
        text = codecs.getincrementaldecoder("gb18030")().decode(sample)
    except UnicodeDecodeError:
        return False
    codes = [character.encode("gb18030") for character in re.findall(r"[^\0-\x7f]", text)]
    # Nearly any bytes are valid GBK, but real text keeps to GB2312's signs and common characters.
    common = [c for c in codes if len(c) == 4 or (0xA1 <= c[0] <= 0xD7 and c[1] >= 0xA1)]
    kana = sum(code[0] in (0xA4, 0xA5) for code in common)
    korean = len(codes) > 30 and all(code[0] <= 0xC8 for code in codes) and min(codes)[0] >= 0xB0
    return len(common) - kana > 0.75 * len(codes) and not korean


def _is_latin(sample: bytes) -> bool:
    """Western text has its accents and signs one or two at a time."""
    runs = re.findall(rb"[\x80-\xff]+", sample)
    paired = len(re.findall(rb"[\x80-\xff][\x40-\x7e]?[\x80-\xff]", sample))
    return paired <= max(1, len(runs) // 4) and max(map(len, runs)) <= 3
