"""The winner of `winnow tune`, which `--backend auto` takes on the same GPU, model and lengths."""

from dataclasses import asdict, dataclass

from winnow.config.models import Precision
from winnow.config.sampling import Decoding, DraftMode, EngineConfig
from winnow.model.checkpoint import locate, read_config
from winnow.remembered import Remembered, software
from winnow.sampling.text import resolve

LONG = 4096  # with a higher limit on tokens, samples count as long
_INCIDENTAL = ("_name_or_path", "transformers_version", "use_cache")  # a fine-tune changes these


@dataclass(frozen=True)
class Contender:
    backend: str
    replicas_per_gpu: int = 1
    draft: DraftMode = "auto"

    def __str__(self) -> str:
        replicas = [f"--replicas-per-gpu {self.replicas_per_gpu}"] * (self.replicas_per_gpu > 1)
        draft = [f"--draft {self.draft}"] * (self.draft != "auto")
        return " ".join([f"--backend {self.backend}", *replicas, *draft])


class Tuned:
    def __init__(
        self, engine: EngineConfig, decoding: Decoding, precision: Precision, gpu_bytes: int | None
    ) -> None:
        config = read_config(locate(str(engine.model)))
        key = {
            "model": {name: value for name, value in config.items() if name not in _INCIDENTAL},
            "gpu": gpu_bytes,
            "software": software(),
            "long": resolve(decoding).max_tokens > LONG,
            "settings": [engine.tensor_parallel_size, engine.kv_cache_dtype, precision.stored()],
        }
        self._memory = Remembered("tune", key)

    def winner(self) -> Contender | None:
        stored = self._memory.read()
        return Contender(**stored) if stored else None

    def keep(self, winner: Contender) -> None:
        self._memory.write(asdict(winner))
