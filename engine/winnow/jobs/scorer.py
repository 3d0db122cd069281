"""`winnow.Scorer`: the score stage, with the sampler that its written critiques need."""

from pathlib import Path
from typing import Any

from winnow import scoring
from winnow.cluster.placement import local_card_bytes
from winnow.config.models import Precision
from winnow.config.remote import RemoteConfig
from winnow.config.sampling import Decoding, EngineConfig
from winnow.config.scoring import ScoringConfig
from winnow.sampling.choose import choose, make_sampler
from winnow.stages import Sampler


class Scorer(scoring.Scorer):
    """A critic or reward model, ready to score.

    `settings` are the scoring flags with underscores, such as `readout`, `critique` and `dtype`.
    `memory` is the share of a card that it may use.
    """

    def __init__(self, model: str | Path, *, memory: float = 0.9, **settings: Any) -> None:
        config = ScoringConfig.pick(settings | {"critic": model})
        self._writer: Sampler | None = None
        if config.critique != "one-pass":
            precision = Precision.pick(settings)
            scoring.describe(config, precision)  # refuse bad settings before anything loads
            engine = EngineConfig(
                model=config.critic,
                max_model_len=config.critic_max_len,
                chat_template_kwargs={"enable_thinking": False},  # as the one-pass critic reads it
            )
            cards = local_card_bytes()
            choice = choose(engine, Decoding(), precision, RemoteConfig(), gpu_bytes=cards)
            writing = memory if config.critique == "written" else memory * 2 / 3
            self._writer = make_sampler(choice.backend, engine, precision, memory=writing)
            memory = memory - writing or memory
        super().__init__(model, memory=memory, sampler=self._writer, **settings)

    def close(self) -> None:
        super().close()
        if self._writer is not None:
            self._writer.close()
            self._writer = None
