"""The tables of a run."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from winnow.top_logprobs import POSITION

_TEXT = pa.large_string()  # a whole table of it may pass 2 GiB
_KEY = [("problem_id", pa.string()), ("index", pa.int32())]
_SUBJECT = [*_KEY, ("text_hash", pa.string())]
_TOOL_CALL = pa.struct([("id", pa.string()), ("name", pa.string()), ("arguments", _TEXT)])
_TURN = pa.struct(
    [
        ("role", pa.string()),
        ("content", _TEXT),
        ("reasoning", _TEXT),
        ("tool_calls", pa.list_(_TOOL_CALL)),
        ("tool_call_id", pa.string()),
        ("tokens", pa.int32()),
        ("seconds", pa.float64()),
        ("error", pa.string()),
    ]
)

# A later release may append columns, which older files lack. None may change or go.
SCHEMAS = {
    "problems": pa.schema(
        [
            ("problem_id", pa.string()),
            ("problem", _TEXT),
            ("reference", _TEXT),
            ("history", pa.list_(pa.struct([("role", pa.string()), ("content", pa.string())]))),
            ("extra", _TEXT),  # a JSON object: rows of one file need not agree on types
            ("corrected_at", pa.string()),  # a JSON object: see `corrections.Times`
        ]
    ),
    "candidates": pa.schema(
        [
            *_KEY,
            ("text", _TEXT),
            ("finish_reason", pa.string()),
            ("tokens", pa.int32()),
            ("reasoning", _TEXT),
            ("prompt_tokens", pa.int32()),
            ("token_ids", pa.large_list(pa.int32())),
            ("logprobs", pa.large_list(pa.float32())),
            ("text_hash", pa.string()),
            ("solution_hash", pa.string()),
            ("model", pa.string()),
            ("extra", _TEXT),
            ("turns", pa.list_(_TURN)),
            ("origin", pa.string()),
            ("token_limit", pa.int32()),
            ("thinking_format", pa.string()),
            ("corrected_at", pa.float64()),
            ("first_index", pa.int32()),
            ("top_logprobs", pa.large_list(POSITION)),
        ]
    ),
    "checks": pa.schema(
        [
            *_SUBJECT,
            ("checker", pa.string()),
            ("verdict", pa.string()),
            ("answer", pa.string()),
            ("reason", pa.string()),
            ("answer_key", pa.string()),
            ("decided_by", pa.string()),
            ("verifier", pa.string()),
            ("reference", _TEXT),
            ("columns", pa.list_(pa.string())),
            ("corrected_at", pa.float64()),
            ("replaced", _TEXT),  # under the user's verdict, the check before it as a JSON object
        ]
    ),
    "scores": pa.schema(
        [
            *_SUBJECT,
            ("scorer", pa.string()),
            ("score", pa.float64()),
            ("distribution", pa.list_(pa.float32())),
            ("grade_mass", pa.float32()),
            ("steps", pa.list_(pa.float64())),
            ("critique", _TEXT),
            ("tokens", pa.int32()),
            ("truncated", pa.bool_()),
        ]
    ),
    "judgments": pa.schema(
        [
            *_SUBJECT,
            ("judge", pa.string()),
            ("score", pa.float64()),
            ("reply", _TEXT),
            ("ratings", pa.list_(pa.struct([("dimension", pa.string()), ("score", pa.float64())]))),
            ("prompt_tokens", pa.int32()),
            ("completion_tokens", pa.int32()),
            ("picked", pa.bool_()),  # these two are a comparing judge's, which gives no score
            ("among", pa.string()),
        ]
    ),
    "failures": pa.schema(
        [
            *_SUBJECT,
            ("stage", pa.string()),
            ("maker", pa.string()),
            ("kind", pa.string()),
            ("message", pa.string()),
            ("reply", _TEXT),
        ]
    ),
}

# For each stage that labels candidates: its table, and the column that says who made a row.
LABELS = {
    "check": ("checks", "checker"),
    "score": ("scores", "scorer"),
    "judge": ("judgments", "judge"),
}
MAKER_COLUMN = dict(LABELS.values())
USER = "user"  # the `checker` of the user's own verdicts, which stand in for every other checker's

Defaults = Mapping[str, str | None]


def defaults_for(model: str | None) -> Defaults:
    """What a column reads as in a file that is older than it. Any other reads as null."""
    return {"model": model, "origin": "drawn", "decided_by": "rules"}


def conform(rows: pa.Table, table: str, columns: Sequence[str], defaults: Defaults) -> pa.Table:
    """These columns of `rows`, with those that it lacks filled in."""
    held = rows.column_names
    for name in columns:
        if name not in held:
            field = SCHEMAS[table].field(name)
            value = pa.scalar(defaults.get(name), field.type)
            rows = rows.append_column(field, pa.repeat(value, rows.num_rows))
    return rows.select(list(columns))


def with_column(rows: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    """`rows`, with these values in place of a column's own."""
    return rows.set_column(rows.column_names.index(name), name, values)
