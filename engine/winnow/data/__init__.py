"""Problems and candidates from files as people have them, and rows back to files."""

from winnow.data.candidates import Imported, read_candidates
from winnow.data.problems import read_problems, worked_solution
from winnow.data.row import Row
from winnow.data.sources import read_rows, source_identity
from winnow.data.writing import write_rows

__all__ = [
    "Imported",
    "Row",
    "read_candidates",
    "read_problems",
    "read_rows",
    "source_identity",
    "worked_solution",
    "write_rows",
]
