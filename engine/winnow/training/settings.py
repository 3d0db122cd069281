"""The settings of the self-critique loop."""

from dataclasses import dataclass, field

from winnow.config.job import Job
from winnow.config.training import CriticConfig, DpoConfig, ImproveConfig, LaunchConfig, TrainConfig


@dataclass(frozen=True)
class Loop:
    """Every setting of the loop. `job` has the starting model, and any ready critic."""

    problems: str
    test: str
    job: Job
    config: ImproveConfig = field(default_factory=ImproveConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    critic: CriticConfig = field(default_factory=CriticConfig)
    dpo: DpoConfig = field(default_factory=DpoConfig)
    launch: LaunchConfig = field(default_factory=LaunchConfig)

    @property
    def trains_critic(self) -> bool:
        return self.config.by_critic and self.job.scoring.critic is None
