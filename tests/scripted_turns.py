"""A local model that writes given turns, taken through the real loop of turns."""

from pathlib import Path

from winnow.config.sampling import Decoding, EngineConfig
from winnow.records import Message, Turn
from winnow.sampling.text import Prompts, Reply
from winnow.stages import Draw, Request
from winnow.tools.exchanges import ByTokens
from winnow.tools.syntax import syntax_of
from winnow.tools.turns import TurnSampler
from winnow.top_logprobs import pack

ASK = (Message("user", "sum?"),)
_LOADED = {}


class Scripted:
    """A local backend whose model writes these turns, and would then run on."""

    def __init__(self, prompts, turns):
        self.prompts, self.turns, self.done = prompts, list(turns), []

    def submit(self, requests):
        [request] = requests
        self.reply = Reply(self.prompts.prepare(request), request.draws[0])
        for token in self.prompts.chat.encode([self.turns.pop(0) + " and on" * 9])[0]:
            [token] = self.reply.forced()[:1] or [token]
            self.reply.extend([token], [-1.0], pack([(token, -1.0)] * self.reply.top_count))
        self.done.append(self.reply.candidate())

    def collect(self, timeout):
        done, self.done = self.done, []
        return done

    def cancel(self, keys):
        pass


def _loaded(engine):
    key = repr(engine)
    if key not in _LOADED:
        prompts = Prompts(Path(engine.model), engine)
        _LOADED[key] = prompts, syntax_of(prompts.chat, "auto", raw=False)
    return _LOADED[key]


def sample(model, turns, output="42", max_calls=9, **decoding):
    """The finished candidate, and the whole text that the model saw and wrote."""
    engine = model if isinstance(model, EngineConfig) else EngineConfig(model=model)
    prompts, syntax = _loaded(engine)
    backend = Scripted(prompts, turns)
    sampler, draw = TurnSampler(backend, ByTokens(prompts, syntax), max_calls), Draw(0, 0)
    decoding = Decoding(**{"max_tokens": 2000, "logprobs": True} | decoding)
    while True:
        sampler.submit([Request("p", ASK, [draw], decoding)])
        [one] = sampler.collect(0)
        if one.finish_reason != "tool_calls":
            return one, prompts.chat.tokenizer.decode(backend.reply.prompt.ids + backend.reply.ids)
        results = [Turn("tool", output, tool_call_id=call.id) for call in one.turns[-1].tool_calls]
        later = {"turns": (*one.turns, *results), "top_logprobs": one.top_logprobs}
        draw = Draw(0, 0, None, one.token_ids, one.logprobs, **later)


def draw(engine, written, **decoding):
    """The candidate of a model with no tools that writes this."""
    backend = Scripted(Prompts(Path(engine.model), engine), [written])
    backend.submit([Request("p", ASK, [Draw(0, 0)], Decoding(**decoding))])
    return backend.collect(0)[0]
