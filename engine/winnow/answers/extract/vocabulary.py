"""Which words of a skeleton the rules know, and which keep a statement from being plain."""

import re
import tomllib
from functools import cached_property, lru_cache
from importlib.resources import files

from winnow.answers.extract.question import Question
from winnow.answers.parse.units import is_unit_word

_LISTS = tomllib.loads((files(__package__) / "words.toml").read_text(encoding="utf-8"))
# A pattern for any word of each list.
ANY = {name: f"(?:{'|'.join(text.split()).replace('_', ' ')})" for name, text in _LISTS.items()}

HAN = re.compile("[\u4e00-\u9fff]")
DOUBTFUL = re.compile(rf"\b(?:{ANY['doubt']}|{ANY['fault']})(?![\w'-])|{ANY['chinese_doubt']}")
GUARDED = re.compile(
    rf"{DOUBTFUL.pattern}|(?<![\w'-]){ANY['denial']}(?![\w'-])|{ANY['chinese_denial']}"
)
_MOST_CONTEXT = 20_000  # characters


@lru_cache(maxsize=4096)
def stem(word: str) -> str:
    """The same for cost, costs and costing."""
    return re.sub(r"(?<=[a-z]{3})(?:ing|ed|ies|es|s|e|y)$", "", word.removesuffix("'s"))


FUNCTION_WORDS = frozenset(_LISTS["function_word"].split())
VERBS = frozenset(map(stem, _LISTS["verb"].split()))
_KNOWN = VERBS.union(map(stem, [*FUNCTION_WORDS, *_LISTS["neutral"].split()]))


def is_known(word: str) -> bool:
    if word.isupper() or not word[0].isalpha() or HAN.match(word):  # maths, or Chinese
        return True
    return stem(word) in _KNOWN or is_unit_word(word)


def is_readable(words: str) -> bool:
    """Whether they are English or Chinese, in which the rules would see a denial."""
    english = (word[1:] and stem(word) in _KNOWN for word in words.split())
    return any(english) or bool(HAN.search(words) or re.match(r"[a-z]+ing\b", words))


class Vocabulary:
    """Our words, with those of the problem and of the text before `end`."""

    def __init__(self, text: str, end: int, question: Question) -> None:
        self._text, self._end, self.question = text, end, question

    def is_plain(self, words: str, pattern: re.Pattern[str] = GUARDED) -> bool:
        """Whether nothing in these words can qualify a statement."""
        return all(self._is_quoted(words, found) for found in pattern.finditer(words))

    def knows(self, words: str, times: int = 1) -> bool:
        """A word that stands before `end` has come once already, so it must come two `times`."""
        stems = [stem(word) for word in words.split() if not is_known(word)]
        problem = self.question.lower
        if stems and "the " not in self._context and "the " not in problem:
            return False  # the words of another language tell us nothing
        starts = (one if one[3:] else f" {one}" for one in stems)
        return all(one in problem or self._context.count(one) >= times for one in starts)

    @cached_property
    def _context(self) -> str:
        return self._text[max(0, self._end - _MOST_CONTEXT) : self._end].lower()

    def _is_quoted(self, words: str, found: re.Match[str]) -> bool:
        """Whether the problem has the word in the same phrase, as in "do not swim"."""
        problem = self.question.lower
        if re.fullmatch(ANY["fault"], found[0]):
            return found[0] in problem
        if not found[0].isascii():
            phrase = words[found.start() : max(found.end() + 1, found.start() + 3)]
            return phrase[-1] not in "是为 " and len(phrase) > 2 and phrase in problem
        before, after = words[: found.start()].split()[-1:], words[found.end() :].split()[:1]
        phrases = [f"{word} {found[0]}" for word in before if word not in FUNCTION_WORDS]
        phrases += [f"{found[0]} {word}" for word in after if word not in FUNCTION_WORDS]
        return any(phrase in problem for phrase in phrases)
