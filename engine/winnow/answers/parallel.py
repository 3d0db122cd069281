"""Checks a stream of groups on all cores, in order, without holding it in memory."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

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
    checker = make_checker(config)
    local_batches = 0 if config.checker else _LOCAL_BATCHES
    for batch in batches if workers == 1 else islice(batches, local_batches):
        yield from checker.check(batch)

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
    pending: deque[tuple[Future[Results], int]] = deque()  # with each batch's characters
    try:
        for batch in batches:
            pending.append((threads.submit(check, batch), sum(map(_characters, batch))))
            while len(pending) > 2 * workers or sum(n for _, n in pending) > _AHEAD_CHARACTERS:
                yield from pending.popleft()[0].result()
        while pending:
            yield from pending.popleft()[0].result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        guarded.close()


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
