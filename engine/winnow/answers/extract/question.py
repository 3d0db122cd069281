"""What the problem tells the checker: its options, its givens, and what it asks for."""

import re
from functools import cached_property, lru_cache

from winnow.answers.parse.numberwords import CARDINALS
from winnow.config.checking import Percent

_LONGEST = 6_000  # characters read, from the end: what comes before is examples or instructions
_LABEL = re.compile(
    r"\\(?:text|textbf|mathrm|mathbf) ?\{ ?\(?(?P<set>[A-J]) ?[).:] ?\}"
    r"|(?<![A-Za-z_^\\])(?:[(（]\\?(?P<bracketed>[A-J])[)）][.:]?|\((?P<small>[a-j])\))"
    r"|(?:(?<![^\s,;:，；：)）*{])|(?<=\\\\))(?P<bare>[A-J])(?:[)．、：]|[.:](?![A-Za-z]\.))"
)
_END_OF_OPTIONS = re.compile(r"\\end\{(?:align|problem|enum|itemize|tabular)|\n\s*\n")
_PADDING = r"(?:[\s&~,;，；*]|\\\\|\\[ ,;]|\\q?quad|\\item)"
_AROUND_OPTION = re.compile(rf"\A{_PADDING}++|(?<!\\){_PADDING}{{1,40}}+\\?\Z")
_LAYOUT = re.compile(r"[\s$*{}]|\\[()\[\],;!]|\\(?:left|right|mathrm)")
_COUNTED = re.compile(
    rf"(?<![\w.])(\d[\d,]*(?:[./]\d+)?|(?:{'|'.join(CARDINALS)})\b)[\s$-]*([a-z]+|[\u4e00-\u9fff])?",
    re.ASCII,
)
_PERCENT = re.compile(
    r"(?:what|which|as an?|the|in|nearest|many)(?: \w+)? percent|百分之几|百分[比率数]"
)
_MAY_BE_PERCENT = re.compile(r"percent|\brate|discount|[a-z_)} ]\s?\\?%|率|百分|折")
_PART = r"(?<![a-z'])[(（](?:{})[)）]"
_PARTS = re.compile(rf"{_PART.format('1|a|i|ⅰ')}.*{_PART.format('2|b|ii|ⅱ')}|[?？].*[?？]", re.S)


class Question:
    """Each fact is worked out when it is first needed: most responses need none but the options."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def lower(self) -> str:
        return self.text.lower()

    @cached_property
    def _labels(self) -> list[re.Match[str]]:
        """The last run of labels A, B, C..."""
        runs: dict[str, list[re.Match[str]]] = {}  # by the style of their labels
        for label in _LABEL.finditer(self.text):
            style = str(label.lastgroup)
            if _letter(label) == "A":
                runs[style] = [label]
            elif style in runs and ord(_letter(label)) - ord("A") == len(runs[style]):
                runs[style].append(label)
        return max(filter(self._is_menu, runs.values()), key=lambda run: run[0].end(), default=[])

    @cached_property
    def stem(self) -> "Question":
        """The problem without its options."""
        return Question(self.text[: self._labels[0].start()]) if self._labels else self

    @cached_property
    def options(self) -> dict[str, str]:
        """The text of each option, by its letter."""
        run = self._labels
        ends = [label.start() for label in run[1:]]
        texts = [self.text[label.end() : end] for label, end in zip(run, ends, strict=False)]
        if run:
            last = _END_OF_OPTIONS.split(self.text[run[-1].end() :].lstrip())[0]
            one_line = not any("\n" in _trimmed(text) for text in texts) and last[:2] != "$$"
            texts.append(last.partition("\n")[0] if one_line else last)
        return dict(zip(map(_letter, run), map(_trimmed, texts), strict=True))

    def _is_menu(self, run: list[re.Match[str]]) -> bool:
        """Two labels may be points, and (a), (b), (c) are more often parts than options."""
        if run[0].lastgroup == "small":
            return len(run) > 3
        on_lines = all(self.text[: label.start()].rstrip(" ")[-1:] == "\n" for label in run)
        return len(run) > 2 or (len(run) == 2 and on_lines)

    def has(self, pattern: re.Pattern[str] | str) -> bool:
        return bool(re.search(pattern, self.lower))

    @cached_property
    def percent(self) -> Percent:
        """What 35% is as a bare number, if the problem shows that."""
        if self.has(_PERCENT):
            return "number"
        may_be = self.has(_MAY_BE_PERCENT) and not self.has("how many|in dollars")
        return "either" if may_be or not self.text else "fraction"

    @cached_property
    def has_parts(self) -> bool:
        """Whether it may ask several things."""
        return not self.options and self.has(_PARTS)

    def gives(self, value: str) -> bool:
        """Whether the number or formula stands in the problem."""
        if number := _COUNTED.fullmatch(value.strip("$\\()€£¥%° ").lower()):
            return _number(number) in self._counted
        return len(bare := _LAYOUT.sub("", value)) > 2 and bare in self._bare

    def names(self, word: str) -> bool:
        """Whether the word is a proper name in the problem."""
        return word.isalpha() and word not in self.text and self.has(rf"\b{word}\b")

    def asks_value_of(self, formula: str) -> bool:
        """Whether the formula stands in the problem on its own, and not as a side of a relation."""
        bare = re.escape(_LAYOUT.sub("", formula))
        alone = (
            rf"(?<![-+*/^=<>(_\d]){bare}(?:=(?![-\\(]*[a-zA-Z\d])|(?![-+*/^=<>_()\d≤≥]|\\[lg]e))"
        )
        return len(formula) < 200 and bool(re.search(alone, self._bare))

    def gives_counted(self, phrase: str) -> bool:
        """Whether the phrase starts with a number and a noun of the problem, as "4 boxes" may."""
        match = None if "=" in phrase[:12] else _COUNTED.match(phrase[:60].lstrip("$\\(").lower())
        return bool(match and _noun(match) in self._counted.get(_number(match), ()))

    @cached_property
    def _counted(self) -> dict[str, set[str]]:
        nouns: dict[str, set[str]] = {}
        for match in _COUNTED.finditer(self.lower):
            nouns.setdefault(_number(match), set()).update(filter(None, [_noun(match)]))
        return nouns

    @cached_property
    def _bare(self) -> str:
        return _LAYOUT.sub("", self.text)


def read_question(text: str) -> Question:
    return _cached(text[-_LONGEST:])


_cached = lru_cache(maxsize=512)(Question)


def _letter(label: re.Match[str]) -> str:
    return label[str(label.lastgroup)].upper()


def _trimmed(option: str) -> str:
    option = _AROUND_OPTION.sub("", option.strip())
    # One pair of dollar signs may enclose the whole list.
    is_unpaired = len(re.findall(r"(?<!\\)\$", option)) % 2 and option[0] != "$"
    return option.strip("$ ") if is_unpaired else option


def _number(match: re.Match[str]) -> str:
    return str(CARDINALS.get(match[1], match[1])).replace(",", "")


def _noun(match: re.Match[str]) -> str:
    return (match[2] or "").removesuffix("s").removesuffix("e")
