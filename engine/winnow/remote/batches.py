"""The Batch API. Each batch has a receipt on disk, so that a restart never sends it again."""

import asyncio
import json
import logging
import os
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from openai.types import Batch

from winnow.errors import BudgetSpent, WinnowError
from winnow.records import Failure
from winnow.remote.calls import Call, Reply, read_reply
from winnow.remote.client import CLIENT_ERRORS, ApiClient
from winnow.remote.faults import backoff, read_fault

_log = logging.getLogger(__name__)

MOST_REQUESTS = 50_000
MOST_BYTES = 190_000_000  # the limit is 200 MB
_ENDED = ("completed", "failed", "expired", "cancelled")

T = TypeVar("T")


@dataclass(slots=True)
class Receipt:
    """Written after the upload and before the order, which is found again by its file."""

    file: str
    hold: str
    names: list[str]
    batch: str | None = None


class Batches:
    def __init__(self, pool: ApiClient, folder: Path) -> None:
        self._pool, self._folder = pool, folder
        self._client, self._ledger = pool.endpoint.client, pool.ledger

    def receipts(self) -> list[Receipt]:
        """The batches whose results are not stored yet."""
        paths = sorted(self._folder.glob("*.json"))
        return [Receipt(**json.loads(path.read_bytes())) for path in paths]

    async def submit(self, calls: Iterable[tuple[str, Call]]) -> BudgetSpent | None:
        """Send named calls, in as few batches as hold them. Returns why some were left, if so."""
        lines: dict[str, bytes] = {}
        size = inputs = outputs = 0
        refusal = None
        for name, call in calls:
            request = {"custom_id": name, "method": "POST", "url": f"/v1{call.path}"}
            line = json.dumps(request | {"body": call.body}, ensure_ascii=False).encode() + b"\n"
            if len(lines) == MOST_REQUESTS or size + len(line) > MOST_BYTES:
                await self._send(lines, inputs, outputs)
                lines, size, inputs, outputs = {}, 0, 0, 0
            worst = call.input_bound, call.output_bound or 0
            if refusal := self._ledger.refusal(*worst, beside=(inputs, outputs)):
                break
            lines[name] = line
            size, inputs, outputs = size + len(line), inputs + worst[0], outputs + worst[1]
        await self._send(lines, inputs, outputs)
        return refusal

    async def collect(self, receipt: Receipt) -> dict[str, Reply | Failure]:
        """Wait for a batch to end. Store its results, one for each name, and then `forget` it."""
        batch = await self._ended(receipt.batch or await self._order(receipt))
        if batch.status == "failed":
            self._abandon(receipt)
            errors = (batch.errors and batch.errors.data) or []
            why = (
                self._pool.endpoint.redact(str(errors[0].message)) if errors else "no reason given"
            )
            raise self._pool.endpoint.error(f"batch {batch.id} was rejected: {why}")
        lost = Failure("error", f"batch {batch.id} is {batch.status}, and holds no reply to this")
        results: dict[str, Reply | Failure] = dict.fromkeys(receipt.names, lost)
        for file in filter(None, [batch.error_file_id, batch.output_file_id]):
            for line in (await self._download(file)).splitlines():
                name, result = self._read(line)
                if name in results:
                    results[name] = result
        replies = [result for result in results.values() if isinstance(result, Reply)]
        usage = [(reply.input_tokens, reply.output_tokens) for reply in replies]
        known = [(read, wrote) for read, wrote in usage if read is not None and wrote is not None]
        if len(known) == len(usage):
            inputs, outputs = sum(one[0] for one in known), sum(one[1] for one in known)
            self._ledger.settle(receipt.hold, inputs, outputs, calls=len(known))
        return results

    def forget(self, receipt: Receipt) -> None:
        self._path(receipt).unlink()

    async def _send(self, lines: dict[str, bytes], inputs: int, outputs: int) -> None:
        if not lines:
            return
        file = "winnow.jsonl", b"".join(lines.values())
        upload = await self._tried(lambda: self._client.files.create(file=file, purpose="batch"))
        receipt = Receipt(upload.id, self._ledger.hold(inputs, outputs, len(lines)), list(lines))
        self._save(receipt)
        _log.info("sent %d requests as batch %s", len(lines), await self._order(receipt))

    async def _order(self, receipt: Receipt) -> str:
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
        except _Rejected:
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

    async def _download(self, file: str) -> bytes:
        return (await self._tried(lambda: self._client.files.content(file))).content

    def _read(self, line: bytes) -> tuple[str | None, Reply | Failure]:
        garbage = Failure("error", "the response is not a completion")
        try:
            row = json.loads(line)
            name, response = str(row["custom_id"]), row.get("response") or {}
            status, body = response.get("status_code") or 500, response.get("body")
            if status == 200:
                return name, read_reply(body) or garbage
            error: Any = body.get("error") if isinstance(body, dict) else row.get("error")
            fault = read_fault(status, error, {})
        except (ValueError, LookupError, TypeError, AttributeError):
            return None, garbage
        return name, Failure(fault.kind, self._pool.endpoint.redact(fault.message))

    async def _tried(self, request: Callable[[], Awaitable[T]]) -> T:
        attempt = 0
        while True:
            try:
                return await request()
            except CLIENT_ERRORS as error:
                fault = self._pool.endpoint.fault(error)
            message = f"{self._pool.endpoint.url}, Batch API: {fault.message}"
            if fault.action != "retry":
                raise _Rejected(message)
            if attempt >= self._pool.config.max_retries:
                raise WinnowError(message)
            await asyncio.sleep(backoff(attempt, fault))
            attempt += 1

    def _abandon(self, receipt: Receipt) -> None:
        self._ledger.release(receipt.hold)
        self.forget(receipt)

    def _path(self, receipt: Receipt) -> Path:
        return self._folder / f"{receipt.hold}.json"

    def _save(self, receipt: Receipt) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        draft = self._path(receipt).with_suffix(".tmp")
        with draft.open("w") as file:
            json.dump(asdict(receipt), file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path(receipt))


class _Rejected(WinnowError):
    """The server said no, so the request is known to have had no effect."""
