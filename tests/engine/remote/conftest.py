import asyncio

import pytest
import uvloop

from winnow.config.remote import RemoteConfig
from winnow.config.sampling import Decoding
from winnow.records import Message
from winnow.remote import batches, client
from winnow.remote.calls import make_call
from winnow.remote.ledger import Account


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    for module in (client, batches):
        monkeypatch.setattr(module, "backoff", lambda attempt, fault: 0.01)
    monkeypatch.setattr(client, "_FIRST_PROBE_GAP", 0.02)
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "AZURE_OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def ask():
    """ask(url, 3) gives the results of "question 0" to "question 2"; so many make a group."""

    def run(url, count=1, ledger=None, *, model="m", group=1, **settings):
        async def work():
            api = client.ApiClient(RemoteConfig(base_url=url, **settings), Account(ledger))
            prompts = [[Message("user", f"question {i}")] for i in range(count)]
            calls = [make_call(model, prompt, Decoding(max_tokens=20)) for prompt in prompts]
            asks = [api.ask(call, str(i // group)) for i, call in enumerate(calls)]
            try:
                return await asyncio.gather(*asks, return_exceptions=True)
            finally:
                await api.close()

        return uvloop.run(work())

    return run
