"""Settings that come from files."""

import json
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from winnow.encoding import check_encoding, detect, undecodable
from winnow.errors import InputError


def read_text(value: str, encoding: str | None = None) -> str:
    """`value` itself, or the text of the file that it names as `@path`.

    `encoding` is that of the command's data, so it holds only for a file that is not UTF-8.
    """
    return _read(Path(value[1:]), encoding).removesuffix("\n") if value.startswith("@") else value


def read_settings_file(path: Path) -> dict[str, Any]:
    """The keys of a TOML, YAML or JSON file, with dashes as underscores."""
    import tomllib

    import yaml

    text = _read(path)
    try:
        if path.suffix.lower() == ".toml":
            values = tomllib.loads(text)
        else:
            values = json.loads(text) if path.suffix.lower() == ".json" else yaml.safe_load(text)
    except yaml.YAMLError as error:
        # PyYAML's own message quotes the line, which may hold a key.
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", "not YAML")
        raise InputError(f"{path}{f', line {mark.line + 1}' if mark else ''}: {problem}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None
    if not isinstance(values, dict):
        raise InputError(f"{path}: expected flags and their values, such as `n: 16`")
    return {str(key).replace("-", "_"): value for key, value in values.items()}


def refuse_unknown(keys: Iterable[str], known: Collection[str], lead: str) -> None:
    from difflib import get_close_matches

    for key in keys:
        if key not in known:
            close = get_close_matches(key, known, n=1)
            raise InputError(f"{lead} {key!r}" + (f"; did you mean {close[0]!r}?" if close else ""))


def _read(path: Path, encoding: str | None = None) -> str:
    try:
        data = path.expanduser().read_bytes()
        encoding = detect(data, str(path), legacy=encoding)
        check_encoding(encoding)
        return data.decode(encoding).replace("\r\n", "\n")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise undecodable(str(path), data.count(b"\n", 0, error.start) + 1, str(encoding)) from None
