"""Checks a stream of groups on all cores, in order, without holding it in memory."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain

from winnow.answers.checker import make_checker
from winnow.answers.guarded import GuardedFunction, WorkerError, cores
from winnow.config.checking import CheckConfig
from winnow.errors import WinnowError
from winnow.records import Check, Failure, Group

Results = list[list[Check | Failure]]

_BATCH = 512  # responses
_BATCH_CHARACTERS = 2 << 20
_AHEAD_CHARACTERS = 32 << 20  # in all batches that wait: one group may be many long traces
_LOCAL_BATCHES = 4  # a file this short is done before workers would have started
_DAY = 86_400.0  # each check has a deadline of its own, so a batch needs none


def check_stream(
    groups: Iterable[Group], config: CheckConfig, workers: int | None = None
) -> Iterator[list[Check | Failure]]:
    workers = workers or cores()
    batches = _batched(groups, 16 if config.checker else _BATCH)
    head: deque[list[Group]] = deque()
    while not (is_long := _is_long(head)) and (batch := next(batches, None)):
        head.append(batch)
    batches = chain((head.popleft() for _ in range(len(head))), batches)
    checker = make_checker(config)
    if workers == 1 or not (is_long or config.checker):
        for batch in batches:
            yield from checker.check(batch)
        return

    guarded = GuardedFunction(f"{__name__}:_check_batch", workers)

    def check(batch: Sequence[Group]) -> Results:
        if config.checker:  # it has workers of its own
            return checker.check(batch)
        try:
            results: Results = guarded.call((batch, config), _DAY)
        except WorkerError as error:
            raise WinnowError(f"a checking worker failed: {error.message}") from None
        return results

    threads = ThreadPoolExecutor(workers)
    pending: deque[Future[Results]] = deque()
    sizes: deque[int] = deque()
    try:
        for batch in batches:
            pending.append(threads.submit(check, batch))
            sizes.append(sum(map(_characters, batch)))
            while len(sizes) > 2 * workers or (len(sizes) > 1 and sum(sizes) > _AHEAD_CHARACTERS):
                sizes.popleft()
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        guarded.close()


def _is_long(head: Sequence[Sequence[Group]]) -> bool:
    characters = sum(_characters(group) for batch in head for group in batch)
    return len(head) > _LOCAL_BATCHES or characters > _AHEAD_CHARACTERS


def _characters(group: Group) -> int:
    return len(group.problem.text) + sum(map(len, group.responses))


def _batched(groups: Iterable[Group], size: int) -> Iterator[list[Group]]:
    batch: list[Group] = []
    count = characters = 0
    for group in groups:
        batch.append(group)
        count += len(group.responses) or 1
        characters += _characters(group)
        if count >= size or characters >= _BATCH_CHARACTERS:
            yield batch
            batch, count, characters = [], 0, 0
    if batch:
        yield batch


def _check_batch(batch: Sequence[Group], config: CheckConfig) -> Results:
    return make_checker(config).check(batch)
