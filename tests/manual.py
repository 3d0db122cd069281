"""The manual's pages and their code. `python tests/manual.py` fills in the flag tables.

A flag table has the heading "`winnow COMMAND` flag". Each row needs only its first cell.
"""

import re
from pathlib import Path

import click

from winnow_serving.cli.main import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_FLAG_TABLE = re.compile(r"^(\| `winnow ([\w -]+)` flag \|.*\n.*\n)((?:\|.*\n)+)", re.MULTILINE)


def blocks(page):
    """Each fenced block's language and code, with continued lines joined."""
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, code.replace("\\\n", " ")) for language, code in found]


def command_of(words):
    """The command or group that these words, which follow `winnow`, begin with."""
    command = cli
    for word in words:
        if not isinstance(command, click.Group) or not command.get_command(None, word):
            break
        command = command.get_command(None, word)
    return command


def _row(command, flag):
    options = [one for one in command.params if flag in one.opts]
    if not options:
        raise LookupError(f"{command.name} has no flag {flag}")
    [option] = options
    text, _, default = option.help.partition("[default: ")
    default = default.removesuffix("]")
    if option.show_default and not default and "{" not in str(option.default):
        default = str(option.default).removesuffix(".0")
    text = text.strip()
    if isinstance(option.type, click.Choice):
        text += " Values: " + ", ".join(f"`{one}`" for one in option.type.choices) + "."
    if default:
        text += f" Default: {default}."
    text = re.sub(r"(--[a-z][a-z-]*|\{.*?\}|@file|\S+:function)", r"`\1`", text)
    return f"| `{flag}` | {text} |\n"


def with_flag_tables(text):
    def filled(table):
        command = command_of(table[2].split())
        flags = re.findall(r"^\| `([\w-]+)`", table[3], re.MULTILINE)
        return table[1] + "".join(_row(command, flag) for flag in flags)

    return _FLAG_TABLE.sub(filled, text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_flag_tables(page.read_text()))
