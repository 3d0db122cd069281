"""Possible paraphrases and translations of test problems, by the embeddings of their texts."""

from collections.abc import Iterator, Sequence
from heapq import nlargest
from typing import Any

import numpy as np
import numpy.typing as npt

from winnow.config.overlap import ExcludeConfig
from winnow.errors import InputError
from winnow.selection.overlap.spelling import respelt
from winnow.selection.overlap.wording import numbers_in, without_diagrams

_NEIGHBOURS = 3  # most test problems that one problem is paired with
_SEARCHED = 50  # the nearest so many are tried, since siblings may be nearer than a paraphrase
# Embeddings hardly see numbers, so these adjust the cosine similarity.
_FOR_SHARED_NUMBER, _MOST_SHARED_NUMBERS = 0.05, 3
_FOR_MISSING_NUMBER = -0.1  # a restatement may put one in words
_EVERYDAY_NUMBERS = frozenset("012")


class ParaphraseFinder:
    def __init__(self, texts: Sequence[str], config: ExcludeConfig) -> None:
        """`texts` are the test problems without their instructions."""
        self._model, self._least = _load(config.embedding_model), config.embedding_similarity
        self._tests = self._embed(texts)
        self._numbers = list(map(numbers_in, texts))

    def search(self, texts: Sequence[str]) -> Iterator[tuple[int, int, float]]:
        """The place of a text, a test problem that it may restate, and their cosine similarity."""
        for place, similarities in enumerate(self._embed(texts) @ self._tests.T if texts else ()):
            near = np.flatnonzero(
                similarities >= self._least - _FOR_SHARED_NUMBER * _MOST_SHARED_NUMBERS
            )
            nearest = near[np.argsort(-similarities[near])[:_SEARCHED]].tolist()
            numbers = numbers_in(texts[place]) if nearest else set()
            scores = {
                test: float(similarities[test]) + _for_numbers(numbers, self._numbers[test])
                for test in nearest
                if len(numbers ^ self._numbers[test]) <= 1
            }
            for test in nlargest(_NEIGHBOURS, scores, scores.__getitem__):
                if scores[test] >= self._least:
                    yield place, test, float(similarities[test])

    def _embed(self, texts: Sequence[str]) -> npt.NDArray[np.float32]:
        plain = [" ".join(respelt(without_diagrams(text)).split()) for text in texts]
        vectors = self._model.encode(plain, normalize_embeddings=True, show_progress_bar=False)
        return np.asarray(vectors, np.float32)


def _for_numbers(numbers: set[str], others: set[str]) -> float:
    shared = min(len(numbers & others - _EVERYDAY_NUMBERS), _MOST_SHARED_NUMBERS)
    return _FOR_SHARED_NUMBER * shared + (_FOR_MISSING_NUMBER if numbers != others else 0)


def _load(name: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise InputError(
            "--exclude-paraphrases needs `pip install 'winnow[paraphrases]'`"
        ) from None
    try:
        return SentenceTransformer(name)
    except (OSError, ValueError) as error:
        raise InputError(f"--embedding-model {name}: {' '.join(str(error).split())}") from None
