"""The folder that a command writes in, which may have a mirror in an object store."""

from pathlib import Path

import click

mirror_option = click.option(
    "--mirror",
    metavar="URL",
    help="Keep a copy of the run at this s3://, gs:// or file:// URL, and resume from it.",
)


def folder_to_write(out: str, mirror: str | None = None, *, dry_run: bool = False) -> Path:
    """The mirror follows the folder until the command ends."""
    from winnow.store.mirror import writable

    return click.get_current_context().with_resource(writable(out, mirror, dry_run=dry_run))


def source_and_folder(
    source: str, out: str | None, mirror: str | None = None, *, dry_run: bool = False
) -> tuple[str, Path | None]:
    from winnow.store.mirror import labelling

    opened = labelling(source, out, mirror, dry_run=dry_run)
    return click.get_current_context().with_resource(opened)
