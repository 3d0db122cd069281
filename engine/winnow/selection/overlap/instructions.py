"""What stands around a problem without being part of it: instructions and numbering."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from winnow.data.batching import batched
from winnow.records import Problem

SOURCE = "data_source"  # the column that names a problem's source, as in verl

_BATCH_ROWS, _BATCH_CHARACTERS = 2048, 2 << 20
_SAMPLE = 200  # rows of each batch whose sentences are counted
_EDGE = 12  # sentences at each end of a problem that may be instructions
_SOME, _NEARLY_ALL = 0.05, 0.9  # shares of the rows
_FEWEST_ROWS = 5  # fewer than this may share a sentence because they share a story
_SHORTEST_TEMPLATE = 60  # characters; a shorter text, such as "Simplify.", says what is asked

_SENTENCE_END = re.compile(
    r"(?<=[.?!:])\s+|\n|(?<=[。？！：])\s*"
    r"|(?:(?<=[.?\]])\s*|(?<=\$)\s+)(?=[A-Z][a-z])|\s(?=Let's |Please )"
)
_NUMBERING = re.compile(
    r"""[#*\s]*(?:
        (?i:problem|question|exercise|example|task|q|no\.)\ ?\#?
          (?:\d+(?:\.\d+)*+(?:\**[.:)\n]|\*\*)|\**[:\n])
        | 第\ ?\d+\ ?题[.:：、]? | (?:问题|题目)[:：]
        | \d{1,7}(?:\.\d+)*\.(?=[\s*]) | \d{1,7}[、．](?!\d)
        | [(（\[]?\d{1,7}[)）\]](?=\s*[A-Z$\u4e00-\u9fff]) | \(\d+\ ?(?:points?|marks?|分)\)
        | [-•](?=\s+[A-Z][a-z])
    )[*\s]*""",
    re.X,
)
# These make a sentence an instruction even in a file of one row.
_STOCK_PHRASE = re.compile(
    r"step[ -]by[ -]step|\\boxed ?\{+ ?\}|final answer"
    r"|(?:following|this)(?: math\w*)? (?:problem|question)|逐步|一步一?步|最终答案"
)
_ABOUT_ANSWERING = re.compile(
    r"answer|step|reason|think|box|respon|solution|problem|question|please|\byour?\b|explain"
    r"|format|result|答案|解答|回答|推理|请",
    re.I,
)
_STATES_A_TASK = re.compile(
    r"[\d?？=+^]|\\(?!boxed|text)[a-z]|\b(?:find|comput|calculat|evaluat|simplif|expand|factor"
    r"|differentiat|integra|(?:anti)?deriv|determin|convert|round|prove|what|which|how\b|sum\b|product"
    r"|add\b|subtract|multipl|divid|area|perimeter|volume|degree|radian|percent|fraction|decimal"
    r"|solve for|modulo|largest|smallest|greatest|least|maxim|minim)|求|计算|化简|分解|证明",
    re.I,
)
_SCRAP = re.compile(r"(?=[!-~]{1,4}\Z).*[\w$)\]\\].*")
_BOX = re.compile(r"\\boxed ?\{[^{}]*\}")


class Instructions:
    """The instructions of one source, learnt from the sentences that its rows share.

    A sentence that says what to work out, such as "Find the derivative.", is part of the problem
    however many rows have it. With `whole_templates`, a long text that nearly all rows share is
    set aside whatever it says: that suits a search for leaks, where a miss is the worse mistake.
    """

    def __init__(self, *, whole_templates: bool = False) -> None:
        self._whole_templates = whole_templates
        self._known: tuple[str, ...] = ()
        self._is_first_batch = True

    def learn(self, texts: Sequence[str]) -> None:
        sample = texts[:: 1 + len(texts) // _SAMPLE]
        counts = Counter(sentence for text in sample for sentence in _at_edges(text))
        shared = {s: n for s, n in counts.items() if n >= max(2, _SOME * len(sample))}
        found = [s for s in shared if _ABOUT_ANSWERING.search(s) and not _states_a_task(s)]
        # Later batches of a sorted file could each share another task.
        nearly_all = max(3, _NEARLY_ALL * len(sample))
        universal = [s for s, n in shared.items() if n >= nearly_all and self._is_first_batch]
        found += [s for s in universal if not _states_a_task(s)]
        if self._whole_templates:
            often = [s for s, n in shared.items() if n >= _FEWEST_ROWS]
            found += filter(_ABOUT_ANSWERING.search, often)
            if len(sample) >= _FEWEST_ROWS and sum(map(len, universal)) >= _SHORTEST_TEMPLATE:
                found += universal
        self._known = tuple(sorted({*self._known, *found}, key=lambda s: (-len(s), s)))
        self._is_first_batch = False

    def removed_from(self, text: str) -> str:
        """A text that is nothing but instructions stays whole."""
        rest = text.strip()
        for _ in range(4 * _EDGE):
            shorter = self._without_one(rest).strip()
            if not shorter or shorter == rest:
                break
            rest = shorter
        return rest

    def _without_one(self, text: str) -> str:
        if text.startswith(self._known):
            return text.removeprefix(next(filter(text.startswith, self._known)))
        if text.endswith(self._known):
            return text.removesuffix(next(filter(text.endswith, self._known)))
        if numbering := _NUMBERING.match(text):
            return text[numbering.end() :]
        if _STOCK_PHRASE.search(text):
            sentences = _sentences(text)
            if _is_stock(sentences[0]):
                return text.removeprefix(sentences[0])
            if _is_stock(sentences[-1]):
                return text.removesuffix(sentences[-1])
        return text


def with_instructions(
    problems: Iterable[Problem], *, whole_templates: bool = False
) -> Iterator[list[tuple[Problem, Instructions]]]:
    """The problems in batches, each problem with the instructions of its source."""
    learnt = defaultdict[str, Instructions](lambda: Instructions(whole_templates=whole_templates))
    for batch in batched(problems, lambda one: len(one.text), _BATCH_CHARACTERS, _BATCH_ROWS):
        sources, texts = [source_of(problem) for problem in batch], defaultdict(list)
        for source, problem in zip(sources, batch, strict=True):
            texts[source].append(problem.text)
        for source, own in texts.items():
            learnt[source].learn(own)
        yield [(problem, learnt[source]) for source, problem in zip(sources, batch, strict=True)]


def source_of(problem: Problem) -> str:
    return str(problem.extra.get(SOURCE) or "")


def _sentences(text: str) -> list[str]:
    return list(filter(None, map(str.strip, _SENTENCE_END.split(text))))


def _at_edges(text: str) -> set[str]:
    """Without scraps such as "e.g." and "B.", which could be the start or end of anything."""
    sentences = _sentences(text)
    edges = {*sentences[:_EDGE], *sentences[-_EDGE:]}
    return {one for one in edges if not _SCRAP.fullmatch(one)}


def _states_a_task(sentence: str) -> bool:
    return bool(_STATES_A_TASK.search(_BOX.sub("", sentence)))


def _is_stock(sentence: str) -> bool:
    return bool(_STOCK_PHRASE.search(sentence)) and not _states_a_task(sentence)
