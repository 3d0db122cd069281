"""Settings for training, and for the self-critique loop."""

from dataclasses import dataclass
from typing import Any, Literal

from winnow.config.base import Settings, setting
from winnow.errors import InputError


@dataclass(frozen=True, kw_only=True)
class TrainConfig(Settings):
    """All that decides the trained weights, beside the model and the data."""

    learning_rate: float | None = setting(
        None,
        "Peak learning rate. [default: 1e-5, for DPO 1e-6; ten times that with LoRA]",
        above=0,
        aliases=("--lr",),
    )
    epochs: float = setting(1.0, "Passes over the data.", above=0)
    max_steps: int | None = setting(None, "Train for this many steps instead of --epochs.", least=1)
    batch_size: int = setting(64, "Examples in a step, over all GPUs.", least=1)
    lr_schedule: Literal["cosine", "linear", "constant"] = setting(
        "cosine", "The learning rate's schedule after the warm-up."
    )
    warmup: float = setting(0.03, "Share of the steps that warm up.", least=0, most=0.99)
    weight_decay: float = setting(0.0, "AdamW's weight decay.", least=0)
    lora_rank: int | None = setting(
        None, "Train a LoRA adapter of this rank, then merge it. [default: all weights]", least=1
    )
    max_length: int | None = setting(
        None,
        "Leave out examples with more tokens than this. [default: the model's context]",
        least=2,
    )
    chat_template_kwargs: dict[str, Any] = setting(
        {}, 'JSON for the chat template, such as {"enable_thinking": false}.'
    )
    tool_format: Literal["native", "fenced"] | None = setting(
        None, "How the model learns to write tool calls. [default: as a run would choose]"
    )
    seed: int = setting(0, "Seeds the order of the examples and the adapter.")


@dataclass(frozen=True, kw_only=True)
class LaunchConfig(Settings):
    """Where and how training runs. These may change when it resumes."""

    micro_batch_size: int | None = setting(
        None, "Maximum examples on a GPU at once. [default: 4, or fewer long ones]", least=1
    )
    num_processes: int | None = setting(None, "Training processes. [default: one a GPU]", least=1)
    accelerate_config: str | None = setting(None, "An accelerate YAML file, for FSDP or DeepSpeed.")
    save_steps: int = setting(
        100, "Steps between the checkpoints that training resumes from.", least=1
    )
    mixed_precision: Literal["auto", "bf16", "no"] = setting(
        "auto", "Compute in 16 bits. auto does so on a GPU; bf16 also suits a CPU that has it."
    )


@dataclass(frozen=True, kw_only=True)
class SftConfig(Settings):
    answer_only: float = setting(
        0.5,
        "Share of problems trained on the answer alone. Chats stay as they are.",
        least=0,
        most=1,
    )
    raw_prompt: bool = setting(False, "Put problems as plain text, with no chat template.")


@dataclass(frozen=True, kw_only=True)
class DpoConfig(Settings):
    beta: float = setting(0.5, "DPO's beta. Higher keeps closer to the starting model.", above=0)
    sft_weight: float = setting(
        1.0, "Weight of the cross-entropy on the chosen solution; 0 is plain DPO.", least=0
    )


@dataclass(frozen=True, kw_only=True)
class CriticConfig(Settings):
    """Each labelled solution is trained on once in every combination of these."""

    critic_forms: Literal["both", "one-pass", "written"] = setting(
        "both", "Teach the one-pass grade, the written critique, or both."
    )
    critic_references: Literal["both", "shown", "hidden"] = setting(
        "both", "Whether the critic learns to grade with the reference, or without."
    )
    swap_references: bool = setting(
        False, "Also show right solutions with another problem's reference, graded as wrong."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.swap_references and self.critic_references == "hidden":
            raise InputError("--swap-references needs a critic that is shown references")


@dataclass(frozen=True, kw_only=True)
class CriticDataConfig(Settings):
    labels: str | None = setting(
        None,
        "For --format critic: label by grades, verdicts or your own file. [default: a judge's "
        "grades, else verdicts]",
    )
    test_share: float = setting(
        0.1, "For --format critic: the share of problems held out.", least=0, most=0.9
    )


@dataclass(frozen=True, kw_only=True)
class ImproveConfig(Settings):
    rounds: int = setting(1, "Rounds of the loop. May be raised later.", least=1)
    n: int = setting(8, "Samples per problem.", least=2, most=2**20)
    select: Literal["critic", "critic-alone", "checker", "random"] = setting(
        "critic",
        "What chooses the solutions to train on. critic is helped by the checker, or by the vote "
        "where references are missing or hidden. critic-alone gets no help, and random is a "
        "control.",
    )
    validation: str | None = setting(
        None, "Problems to judge each stage by. [default: about a tenth of PROBLEMS]"
    )
    no_guard: bool = setting(
        False,
        "Go on even if the critic is no better than chance, or a stage makes the model worse.",
    )
    critic_problems: str | None = setting(
        None, "Problems with references to train the critic on. [default: PROBLEMS]"
    )
    keep: int = setting(4, "Maximum solutions per problem for RFT.", least=1)
    min_score: float | None = setting(
        None, "Minimum score of a kept solution. [default: 7 for a critic, else none]"
    )
    min_gap: float = setting(0.0, "Minimum gap in score between chosen and rejected.", least=0)
    max_kept: int | None = setting(None, "Maximum solutions for RFT, taken at random.", least=1)
    max_pairs: int | None = setting(None, "Maximum pairs for DPO, widest gap first.", least=1)
    critic_lr: float | None = setting(None, "The critic's learning rate.", above=0)
    rft_lr: float | None = setting(None, "RFT's learning rate.", above=0)
    dpo_lr: float | None = setting(None, "DPO's learning rate.", above=0)
    critic_epochs: float = setting(1.0, "Passes over the critic's data.", above=0)
    rft_epochs: float = setting(1.0, "Passes over the kept solutions.", above=0)
    dpo_epochs: float = setting(1.0, "Passes over the pairs.", above=0)
    test_n: int = setting(1, "Samples per held-out problem.", least=1, most=2**20)
    test_temperature: float = setting(0.0, "Temperature on the held-out problems.", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.by_critic and (
            self.critic_problems or self.min_gap or self.min_score is not None
        ):
            raise InputError("--critic-problems, --min-score and --min-gap need --select critic")

    @property
    def by_critic(self) -> bool:
        return self.select in ("critic", "critic-alone")
