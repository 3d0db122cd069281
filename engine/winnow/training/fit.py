"""One training process: TRL's trainers on tokenised examples. accelerate runs this module."""

import inspect
import json
import logging
import math
import os
import pickle
import sys
import threading
import time
from pathlib import Path
from typing import Any

import huggingface_hub.constants
import torch
import transformers
import trl
from accelerate import PartialState
from datasets import Dataset, disable_progress_bars
from peft import LoraConfig
from torch.nn.functional import cross_entropy
from trl.trainer.dpo_trainer import DataCollatorForPreference

from winnow.errors import WinnowError
from winnow.model.rope_config import config_overrides
from winnow.model.tokenizer import load_tokenizer
from winnow.selection.student import IGNORED
from winnow.training.plan import EXAMPLES, FAULT, LOSSES, TRAINED, WHOLE, FitJob, last_checkpoint
from winnow.training.tokens import GIVEN

log = logging.getLogger("winnow.training")

_NOTICE_SECONDS = 15


def fit(plan: FitJob) -> None:
    # TRL reports each trainer to the Hub. The environment variable is read only on import.
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    transformers.utils.logging.disable_progress_bar()
    disable_progress_bars()
    if not sys.stderr.isatty():  # TRL's bar for the reference pass would fill a log
        os.environ.setdefault("TQDM_DISABLE", "1")
    try:
        trainer = _trainer(plan)
        trainer.remove_callback(transformers.PrinterCallback)  # stdout is for results
        checkpoint = last_checkpoint(plan.work)
        if checkpoint and trainer.is_world_process_zero():
            log.info("resuming from %s", checkpoint.name)
        trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    except torch.OutOfMemoryError:
        raise WinnowError(
            "the GPU ran out of memory: lower --micro-batch-size or --max-length, use "
            "--lora-rank, or shard the model with --accelerate-config"
        ) from None
    if trainer.is_fsdp_enabled:
        trainer.accelerator.state.fsdp_plugin.set_state_dict_type("FULL_STATE_DICT")
    trainer.save_model(str(plan.work / TRAINED))
    trainer.accelerator.wait_for_everyone()
    if trainer.is_world_process_zero():
        logged = [entry for entry in trainer.state.log_history if "loss" in entry]
        (plan.work / LOSSES).write_text(json.dumps([[one["step"], one["loss"]] for one in logged]))


def _trainer(plan: FitJob) -> Any:
    rank, arguments = plan.train.lora_rank, _arguments(plan)
    # Small updates vanish in 16-bit weights, so only frozen ones are held in them.
    dtype = torch.bfloat16 if rank and arguments["bf16"] else torch.float32
    if plan.dpo is None:
        make = _SftTrainer
        config = trl.SFTConfig(**arguments, dataset_kwargs={"skip_prepare_dataset": True})
    else:
        make = _DpoTrainer
        config = trl.DPOConfig(
            **arguments,
            beta=plan.dpo.beta,
            loss_type=["sigmoid", "sft"],
            loss_weights=[1.0, plan.dpo.sft_weight],
            precompute_ref_log_probs=True,  # so that no second model stays in memory
            remove_unused_columns=False,
        )
    # After the config, which tells transformers whether to shard what it loads.
    model = transformers.AutoModelForCausalLM.from_pretrained(
        str(plan.model), dtype=dtype, **config_overrides(plan.model)
    )
    # Checkpoints refuse some models' sampling defaults. The finished folder gets them back.
    model.generation_config = transformers.GenerationConfig.from_model_config(model.config)
    transformers.set_seed(config.seed)
    tokenizer = load_tokenizer(plan.model)
    padding = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
    return make(
        model=model,
        args=config,
        train_dataset=Dataset.from_file(str(plan.work / EXAMPLES)),
        processing_class=tokenizer,
        data_collator=plan.dpo
        and PairCollator(padding, pad_to_multiple_of=arguments["pad_to_multiple_of"]),
        peft_config=rank
        and LoraConfig(
            r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM"
        ),
        callbacks=[_Watch()],
    )


def _arguments(plan: FitJob) -> dict[str, Any]:
    config, on_gpu = plan.train, torch.cuda.is_available()
    usual_rate = (1e-6 if plan.dpo else 1e-5) * (10 if config.lora_rank else 1)
    halves = on_gpu and plan.launch.mixed_precision == "auto"
    bf16 = plan.launch.mixed_precision == "bf16" or (
        halves and torch.cuda.is_bf16_supported(including_emulation=False)
    )
    renamed = hasattr(trl.SFTConfig, "activation_checkpointing")  # by transformers 5.23
    return {
        "output_dir": str(plan.work),
        "learning_rate": config.learning_rate or usual_rate,
        "lr_scheduler_type": config.lr_schedule.replace("constant", "constant_with_warmup"),
        "warmup_steps": config.warmup,  # below 1, it is a share
        "weight_decay": config.weight_decay,
        "num_train_epochs": config.epochs,
        "max_steps": config.max_steps or -1,
        "per_device_train_batch_size": plan.micro_batch_size,
        "gradient_accumulation_steps": plan.accumulation,
        "seed": config.seed % 2**32,
        "max_length": None,  # long examples are already left out
        "pad_to_multiple_of": 64 if on_gpu else None,
        "use_cpu": not on_gpu,
        "bf16": bf16,
        "fp16": halves and not bf16,
        "activation_checkpointing" if renamed else "gradient_checkpointing": on_gpu,
        "dataloader_pin_memory": on_gpu,
        "ddp_find_unused_parameters": False,
        "save_steps": plan.launch.save_steps,
        "save_total_limit": 2,
        "logging_steps": 10,
        "logging_first_step": True,
        "logging_nan_inf_filter": False,
        "disable_tqdm": True,
        "report_to": "none",
    }


class _SftTrainer(trl.SFTTrainer):  # type: ignore[misc]
    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """On a CPU, TRL computes the prompt's logits too: most of a small critic's training."""
        alone = self.args.use_cpu and self.args.world_size == 1 and num_items_in_batch is not None
        if not alone or "logits_to_keep" not in inspect.signature(self.model.forward).parameters:
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        targets = inputs["labels"][:, 1:]
        places = (targets != IGNORED).any(0).nonzero()[:, 0]
        given = {name: inputs[name] for name in ("input_ids", "attention_mask")}
        logits = model(**given, logits_to_keep=places, use_cache=False).logits.float()
        loss = cross_entropy(logits.flatten(0, 1), targets[:, places].flatten(), reduction="sum")
        return loss / num_items_in_batch


class _DpoTrainer(trl.DPOTrainer):  # type: ignore[misc]
    def _prepare_dataset(self, dataset: Any, *_: Any, **__: Any) -> Any:
        """Ours is tokenised already: TRL's own way would let a solution's text forge a turn."""
        return dataset


class PairCollator(DataCollatorForPreference):  # type: ignore[misc]
    """TRL's, but a tool's results count toward neither reply's likelihood."""

    def torch_call(self, examples: list[dict[str, Any]]) -> Any:
        batch = super().torch_call(examples)
        replies = [(example, name) for name in GIVEN for example in examples]
        for mask, (example, name) in zip(batch["completion_mask"], replies, strict=True):
            mask[len(example["prompt_ids"]) :][example.get(name, [])] = 0
        return batch


class _Watch(transformers.TrainerCallback):  # type: ignore[misc]
    """Tells the progress, stops a run that has diverged, and marks whole checkpoints."""

    _told = -math.inf

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_log |= control.should_save or state.global_step >= state.max_steps

    def on_log(self, args: Any, state: Any, control: Any, logs: Any, **_: Any) -> None:
        step, loss = state.global_step, logs.get("loss")
        if loss is None:
            return
        if not math.isfinite(loss):
            raise WinnowError(f"the loss is {loss} at step {step}: lower the learning rate")
        if state.is_world_process_zero and time.monotonic() - self._told > _NOTICE_SECONDS:
            self._told = time.monotonic()
            log.info("step %d of %d: loss %.4f", step, state.max_steps, loss)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        PartialState().wait_for_everyone()
        if state.is_world_process_zero:
            (Path(args.output_dir) / f"checkpoint-{state.global_step}" / WHOLE).touch()


def _end_with_the_driver() -> None:
    os.read(0, 1)  # the driver holds the other end, and never writes
    os._exit(1)


def _main() -> None:
    threading.Thread(target=_end_with_the_driver, daemon=True).start()
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    plan = pickle.loads(Path(sys.argv[1]).read_bytes())
    try:
        fit(plan)
    except WinnowError as error:
        (plan.work / FAULT).write_text(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    _main()
