"""The encoding of a user's file."""

import codecs
import logging
import re

from winnow.errors import InputError

log = logging.getLogger(__name__)

# Given more to choose from, chardet misreads more small files. Any other needs --encoding.
_DETECTED = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("gb18030", "cp1252", "cp1251", "cp932", "cp949", "big5hkscs"),
)


def check_encoding(name: str) -> None:
    try:
        b"a".decode(name, "ignore")
    except (LookupError, ValueError):
        raise InputError(f"--encoding must be a name such as cp1252 or gbk, not {name!r}") from None


def is_utf8(sample: bytes) -> bool:
    """True also with a few damaged bytes, which must be reported: any other reading garbles it."""
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(sample)
    damaged = text.count("\ufffd") - sample.count("\ufffd".encode())
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    return b"\0" not in sample[:4096] and 3 * damaged < max(beyond_ascii, 1)


def detect(sample: bytes, name: str) -> str:
    """Warns of an encoding that had to be guessed."""
    if is_utf8(sample):
        return "utf-8-sig"
    import chardet

    found = chardet.detect(
        sample, include_encodings=_DETECTED, no_match_encoding=None, compat_names=False
    )
    encoding = found["encoding"] or "utf-8"
    if not encoding.startswith("utf"):
        shown = re.search(r"[^\0-\x7f].{0,30}|$", sample.decode(encoding, "replace"))
        log.warning(
            "%s is not UTF-8: reading it as %s, as in %r. If that is garbled, name its --encoding",
            *(name, encoding, shown and shown[0]),
        )
    return encoding


def undecodable(name: str, line: int, encoding: str) -> InputError:
    title = encoding.upper().removesuffix("-SIG")
    return InputError(f"{name}, line {line}: not {title} text. Mend it, or name its --encoding")
