"""The Batch API. Each batch has a receipt on disk, so that a restart never sends it again."""

import asyncio
import json
import logging
import math
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from openai.types import Batch

from winnow.atomic import replace_text
from winnow.errors import BudgetSpent, WinnowError
from winnow.records import Failure
from winnow.remote.calls import ApiCall, ApiReply, read_reply
from winnow.remote.client import ApiClient
from winnow.remote.endpoint import CLIENT_ERRORS
from winnow.remote.faults import backoff, read_fault

_log = logging.getLogger(__name__)

MOST_REQUESTS = 50_000
MOST_BYTES = 190_000_000  # the limit is 200 MB
_ENDED = ("completed", "failed", "expired", "cancelled")
_OVER_CAP = re.compile(r"token_limit_exceeded|enqueued token", re.IGNORECASE)
_CAP = re.compile(r"limit(?::| of) (\d[\d,]*)([KM]?)", re.IGNORECASE)
_LEAST_CAP = 90_000  # of OpenAI's
_CAP_SHARE = 0.9  # our count of tokens is a guess

T = TypeVar("T")


@dataclass(slots=True)
class Receipt:
    """Written after the upload and before the order, which is found again by its file."""

    file: str
    hold: str
    names: list[str]
    batch: str | None = None


class Batches:
    def __init__(self, api: ApiClient, folder: Path) -> None:
        self._api, self._folder = api, folder
        self._client, self._ledger = api.endpoint.client, api.ledger
        # Prompt tokens, as we guess them. Only a refusal tells the cap of a model and tier.
        self._cap = self._queued = math.inf
        self._queued_calls = 0
        self._refused: set[str] = set()  # receipts, by their holds
        self._lapses = Counter[str]()  # how often each call has gone unanswered

    def receipts(self) -> list[Receipt]:
        """The batches whose results are not stored yet."""
        paths = sorted(self._folder.glob("*.json"))
        return [Receipt(**json.loads(path.read_bytes())) for path in paths]

    async def submit(self, calls: Iterable[tuple[str, ApiCall]]) -> BudgetSpent | None:
        """Send named calls, as many as the queue takes, in as few batches as hold them.

        Call it when no batch is under way. Returns the refusal, if the budget left some out.
        """
        self._queued = self._queued_calls = 0
        lines: dict[str, bytes] = {}
        size = inputs = outputs = 0
        refusal = None
        for name, call in calls:
            if self._queued_calls and self._queued + call.input_guess > self._cap:
                break
            request = {"custom_id": name, "method": "POST", "url": f"/v1{call.path}"}
            line = json.dumps(request | {"body": call.body}, ensure_ascii=False).encode() + b"\n"
            if len(lines) == MOST_REQUESTS or size + len(line) > MOST_BYTES:
                if not await self._send(lines, inputs, outputs):
                    return None
                lines, size, inputs, outputs = {}, 0, 0, 0
            worst = call.input_bound, call.output_bound or 0
            if refusal := self._ledger.refusal(*worst, beside=(inputs, outputs)):
                break
            lines[name] = line
            self._queued += call.input_guess
            self._queued_calls += 1
            size, inputs, outputs = size + len(line), inputs + worst[0], outputs + worst[1]
        await self._send(lines, inputs, outputs)
        return refusal

    async def collect(self, receipt: Receipt) -> dict[str, ApiReply | Failure]:
        """Wait for a batch to end. Store its results, and then `forget` it.

        A name with no result is to be sent again: its batch expired, or did not fit the queue.
        """
        order = receipt.batch or await self._order(receipt)
        if order is None:
            return {}
        batch = await self._ended(order)
        if batch.status == "failed":
            errors = (batch.errors and batch.errors.data) or []
            if self._over_cap(receipt, " ".join(f"{one.code} {one.message}" for one in errors)):
                return {}
            self._abandon(receipt)
            why = self._api.endpoint.redact(str(errors[0].message)) if errors else "no reason given"
            raise self._api.endpoint.error(f"batch {batch.id} was rejected: {why}")
        files = [await self._download(f) for f in (batch.error_file_id, batch.output_file_id) if f]
        read = dict(self._read(line) for file in files if file for line in file.splitlines())
        results = {name: result for name in receipt.names if (result := read.get(name))}
        replies = [result for result in results.values() if isinstance(result, ApiReply)]
        if None not in files:  # else what it cost is unknown
            self._settle(receipt, replies)
        for reply in replies:  # the receipt stays, so the batch can still be collected
            if change := self._api.served.change_in_reply(reply.model):
                raise self._api.endpoint.error(change)
        unanswered = [name for name in receipt.names if name not in results]
        if batch.status == "expired" or None in files:
            self._lapses.update(unanswered)
            again = {n for n in unanswered if self._lapses[n] <= self._api.config.max_retries}
            _log.warning(
                "batch %s has expired: %d requests will be sent again", batch.id, len(again)
            )
            unanswered = [name for name in unanswered if name not in again]
        lost = Failure("error", f"batch {batch.id} is {batch.status}, and holds no reply to this")
        return results | dict.fromkeys(unanswered, lost)

    def forget(self, receipt: Receipt) -> None:
        self._path(receipt).unlink()

    def _settle(self, receipt: Receipt, replies: list[ApiReply]) -> None:
        usage = [(reply.input_tokens, reply.output_tokens) for reply in replies]
        known = [(read, wrote) for read, wrote in usage if read is not None and wrote is not None]
        if len(known) == len(usage):
            inputs, outputs = sum(one[0] for one in known), sum(one[1] for one in known)
            self._ledger.settle(receipt.hold, inputs, outputs, calls=len(known))

    def _over_cap(self, receipt: Receipt, refusal: str) -> bool:
        """Whether the batch was refused for its size, and a smaller one may get in."""
        if not _OVER_CAP.search(refusal) or self._queued_calls == 1:
            return False
        told = _CAP.search(refusal)
        unit = {"": 1, "K": 1e3, "M": 1e6}[told[2].upper()] if told else 1
        cap = _CAP_SHARE * unit * (int(told[1].replace(",", "")) if told else _LEAST_CAP)
        if self._queued < math.inf and (not told or self._queued <= cap):
            cap = self._queued / 2  # our guess is low, or another job shares the queue
        self._cap = min(self._cap, cap)
        self._ledger.release(receipt.hold)
        _log.info("the Batch API's queue is full: sending %d prompt tokens at a time", self._cap)
        return True

    async def _send(self, lines: dict[str, bytes], inputs: int, outputs: int) -> bool:
        """False if the queue is full."""
        if not lines:
            return True
        file = "winnow.jsonl", b"".join(lines.values())
        upload = await self._tried(lambda: self._client.files.create(file=file, purpose="batch"))
        receipt = Receipt(upload.id, self._ledger.hold(inputs, outputs, len(lines)), list(lines))
        self._save(receipt)
        if order := await self._order(receipt):
            _log.info("sent %d requests as batch %s", len(lines), order)
        return order is not None

    async def _order(self, receipt: Receipt) -> str | None:
        """The batch's id. None if it does not fit the queue."""
        if receipt.hold in self._refused:
            return None
        ordered = True  # perhaps, until the server's list says otherwise

        async def find_or_create() -> str:
            # An earlier order may have gone through, though its answer was lost.
            nonlocal ordered
            ordered = True
            async for batch in self._client.batches.list(limit=100):
                if batch.input_file_id == receipt.file:
                    return batch.id
            ordered = False
            batch = await self._client.batches.create(
                input_file_id=receipt.file, endpoint="/v1/chat/completions", completion_window="24h"
            )
            return batch.id

        try:
            receipt.batch = await self._tried(find_or_create)
        except _Rejected as error:
            if not ordered and self._over_cap(receipt, str(error)):
                self._refused.add(receipt.hold)
                return None
            if not ordered:
                self._abandon(receipt)
            raise
        self._save(receipt)
        return receipt.batch

    async def _ended(self, name: str) -> Batch:
        wait, said = 0.25, ""
        while True:
            batch = await self._tried(lambda: self._client.batches.retrieve(name))
            if batch.status in _ENDED:
                return batch
            counts = batch.request_counts
            state = batch.status + (f", {counts.completed} of {counts.total}" if counts else "")
            if state != said:
                _log.info("batch %s: %s (safe to interrupt, and run again later)", name, state)
            await asyncio.sleep(wait)
            wait, said = min(60.0, 1.5 * wait), state

    async def _download(self, file: str) -> bytes | None:
        """None if the file is gone, as it is after 30 days."""
        try:
            return (await self._tried(lambda: self._client.files.content(file))).content
        except _Rejected as error:
            if error.status not in (404, 410):
                raise
            return None

    def _read(self, line: bytes) -> tuple[str | None, ApiReply | Failure | None]:
        garbage = Failure("error", "the response is not a completion")
        try:
            row = json.loads(line)
            name, response = str(row["custom_id"]), row.get("response") or {}
            status, body = response.get("status_code") or 500, response.get("body")
            if status == 200:
                return name, read_reply(body) or garbage
            error: Any = body.get("error") if isinstance(body, dict) else row.get("error")
            if isinstance(error, dict) and error.get("code") == "batch_expired":
                return name, None
            fault = read_fault(status, error, {})
        except (ValueError, LookupError, TypeError, AttributeError):
            return None, garbage
        return name, Failure(fault.kind, self._api.endpoint.redact(fault.message))

    async def _tried(self, request: Callable[[], Awaitable[T]]) -> T:
        attempt = 0
        while True:
            try:
                return await request()
            except CLIENT_ERRORS as error:
                fault = self._api.endpoint.fault(error)
            message = f"{self._api.endpoint.url}, Batch API: {fault.message}"
            if fault.action != "retry":
                rejected = _Rejected(message)
                rejected.status = fault.status
                raise rejected
            if attempt >= self._api.config.max_retries:
                raise WinnowError(message)
            await asyncio.sleep(backoff(attempt, fault))
            attempt += 1

    def _abandon(self, receipt: Receipt) -> None:
        self._ledger.release(receipt.hold)
        self.forget(receipt)

    def _path(self, receipt: Receipt) -> Path:
        return self._folder / f"{receipt.hold}.json"

    def _save(self, receipt: Receipt) -> None:
        replace_text(self._path(receipt), json.dumps(asdict(receipt)))


class _Rejected(WinnowError):
    """The server said no, so the request is known to have had no effect."""

    status: int | None = None
