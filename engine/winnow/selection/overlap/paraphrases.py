"""Possible paraphrases and translations of test problems, by the embeddings of their texts."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from winnow.config.overlap import ExcludeConfig
from winnow.errors import InputError
from winnow.selection.overlap.spelling import respelt
from winnow.selection.overlap.wording import numbers_in, without_diagrams

_NEIGHBOURS = 3  # most test problems that one problem is paired with
_SEARCHED = 10  # the nearest so many are tried, since siblings may be nearer than a paraphrase
_LEAST_SHARED_NUMBERS = 0.75


class ParaphraseFinder:
    def __init__(self, texts: Sequence[str], config: ExcludeConfig) -> None:
        """`texts` are the test problems without their instructions."""
        self._model, self._least = _load(config.embedding_model), config.embedding_similarity
        self._tests = self._embed(texts)
        self._numbers = list(map(numbers_in, texts))

    def search(self, texts: Sequence[str]) -> Iterator[tuple[int, int, float]]:
        """The place of a text, a test problem that it may restate, and their cosine similarity."""
        for place, similarities in enumerate(self._embed(texts) @ self._tests.T if texts else ()):
            near = np.flatnonzero(similarities >= self._least)
            nearest = near[np.argsort(-similarities[near])[:_SEARCHED]].tolist()
            numbers = numbers_in(texts[place]) if nearest else set()
            fitting = [test for test in nearest if _may_restate(numbers, self._numbers[test])]
            for test in fitting[:_NEIGHBOURS]:
                yield place, test, float(similarities[test])

    def _embed(self, texts: Sequence[str]) -> npt.NDArray[np.float32]:
        plain = [" ".join(respelt(without_diagrams(text)).split()) for text in texts]
        vectors = self._model.encode(plain, normalize_embeddings=True, show_progress_bar=False)
        return np.asarray(vectors, np.float32)


def _may_restate(numbers: set[str], others: set[str]) -> bool:
    """A restatement keeps the numbers, though it may put a few of them in words."""
    shared, fewer, more = len(numbers & others), *sorted([len(numbers), len(others)])
    return shared >= _LEAST_SHARED_NUMBERS * fewer and 2 * shared + 1 >= more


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
