"""Settings for finding test problems and twins among a run's problems."""

from dataclasses import dataclass

from winnow.config.base import Settings, setting

DEFAULT_EMBEDDING_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


@dataclass(frozen=True, kw_only=True)
class ExcludeConfig(Settings):
    exclude: tuple[str, ...] = setting(
        (),
        "Leave out the problems of this test set: a benchmark such as math500, or a file. "
        "May be repeated.",
    )
    exclude_threshold: float = setting(
        0.5,
        "Also leave out a problem that has a test problem's numbers and more than this share of "
        "its wording. 1 leaves out only copies.",
        least=0,
        most=1,
    )
    exclude_paraphrases: bool = setting(
        False,
        "Also look for paraphrases and translations. A verifier model rules on them, or they are "
        "listed for your review.",
    )
    embedding_model: str = setting(
        DEFAULT_EMBEDDING_MODEL, "The sentence-transformers model that finds paraphrases."
    )
    embedding_similarity: float = setting(
        0.7,
        "Minimum similarity of a possible paraphrase. Lower values find more, and cost more "
        "verifier calls.",
        least=0,
        most=1,
    )
    matches: str | None = setting(
        None, "A file of matches that you have corrected, in its column `same`."
    )
