"""The likeliest tokens at each position of a sample, likeliest first.

They are Arrow arrays all the way from the sampler to the file. As Python objects, the 20 likeliest
tokens of a 16,000-token trace would take 80 MB.
"""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import pyarrow as pa

# A local model gives a token's id. A server gives its text, or its id if it is vLLM.
_TOKEN = pa.struct([("token_id", pa.int32()), ("token", pa.string()), ("logprob", pa.float32())])
POSITION = pa.list_(_TOKEN)
TopLogprobs: TypeAlias = pa.Array  # a POSITION for each token of one sample

# How a local sampler holds them while it draws: K of these for each position, as bytes.
PACKED = np.dtype([("token_id", np.int32), ("logprob", np.float32)])


def pack(pairs: Iterable[tuple[int, float]]) -> bytes:
    return np.fromiter(pairs, PACKED).tobytes()


def not_drawn(positions: int, k: int) -> bytes:
    """For tokens that were written for the model. Their lists are empty."""
    return pack([(-1, 0.0)]) * (positions * k)


def unpack(packed: bytes, k: int) -> TopLogprobs:
    entries = np.frombuffer(packed, PACKED).reshape(-1, k)
    real = entries["token_id"] >= 0
    ids, logprobs = entries["token_id"][real], entries["logprob"][real]
    tokens = pa.StructArray.from_arrays([ids, pa.nulls(len(ids), "str"), logprobs], type=_TOKEN)
    return pa.ListArray.from_arrays(np.append(0, real.sum(1).cumsum()), tokens, POSITION)


def joined(*parts: TopLogprobs | None) -> TopLogprobs | None:
    """A copy, so that it does not keep alive what a slice was cut from."""
    given = [part for part in parts if part is not None]
    return pa.concat_arrays(given) if given else None
