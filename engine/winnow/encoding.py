"""The encoding of a user's file."""

import logging

from winnow.errors import InputError

log = logging.getLogger(__name__)

# Given more to choose from, chardet misreads more small files. Any other needs --encoding.
_DETECTED = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("gb18030", "cp1252", "cp1251", "cp932", "cp949", "big5hkscs"),
)


def check_encoding(name: str) -> None:
    try:
        b"a".decode(name, "ignore")
    except (LookupError, ValueError):
        raise InputError(f"--encoding must be a name such as cp1252 or gbk, not {name!r}") from None


def detect(start: bytes, name: str, legacy: str | None = None) -> str:
    """The encoding of a file that begins with `start`. `legacy` is used if it is not Unicode."""
    import chardet

    found = chardet.detect(start, include_encodings=_DETECTED, compat_names=False)["encoding"]
    if found and found.startswith("utf"):
        return found
    if found in (None, "ascii") or _is_damaged_utf8(start):
        return "utf-8"
    if legacy is None:
        log.warning(
            "%s is not UTF-8: reading it as %s. If that is wrong, name its --encoding", name, found
        )
    return legacy or str(found)


def _is_damaged_utf8(start: bytes) -> bool:
    """Such a file is refused at its damaged line, since any other reading garbles all the rest."""
    text = start.decode("utf-8", "replace")
    return 3 * text.count("\ufffd") < len(text) - len(text.encode("ascii", "ignore"))


def undecodable(name: str, line: int, encoding: str) -> InputError:
    title = encoding.upper().removesuffix("-SIG")
    return InputError(
        f"{name}, line {line}: not {title} text. Fix the line, or name its --encoding"
    )
