"""verl's and OpenRLHF's own reward code, with scripted responses in place of a GPU's rollouts.

Run as a script, as importing them changes logging and the environment. It reads a request from
stdin, and writes what each trainer made of the rewards to the file that it is given.
"""

import asyncio
import json
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import torch
import transformers


def verl_rewards(model, overrides, rows, router=None):
    """From verl's own config and command line, through its reward worker."""
    import hydra
    from verl import DataProto
    from verl.experimental.reward_loop import RewardLoopWorker

    with hydra.initialize_config_module("verl.trainer.config", version_base=None):
        config = hydra.compose("ppo_trainer", [f"actor_rollout_ref.model.path={model}", *overrides])

    async def run():
        worker = RewardLoopWorker(config, router)
        ids = worker.input_tokenizer(
            [row.pop("response") for row in rows],
            add_special_tokens=False,
            padding=True,
            padding_side="right",
            return_tensors="pt",
        )
        columns = {name: np.array([row[name] for row in rows], dtype=object) for name in rows[0]}
        tensors = {"responses": ids.input_ids, "attention_mask": ids.attention_mask}
        return await worker.compute_score_batch(DataProto.from_dict(tensors, columns))

    return asyncio.run(run())


def openrlhf_groups(model, url, groups):
    """The rewards of the samples that its dynamic filter keeps."""
    from openrlhf.datasets.prompts_dataset import preprocess_data
    from openrlhf.utils.agent import SingleTurnAgentExecutor

    sys.modules.update(dict.fromkeys(["vllm", "vllm.inputs", "vllm.utils"], Mock()))
    from openrlhf.trainer.ppo_utils import samples_generator

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    executor = SingleTurnAgentExecutor([url])

    def rollout(prompt, label, response):
        async def generate(*_, **__):
            ids = [*tokenizer.encode(response, add_special_tokens=False), tokenizer.eos_token_id]
            return SimpleNamespace(outputs=[SimpleNamespace(token_ids=ids, finish_reason="stop")])

        settings = SimpleNamespace(max_tokens=None, logprobs=None)
        engine = SimpleNamespace(generate=generate)
        return asyncio.run(executor.execute(prompt, label, settings, 2048, tokenizer, engine))

    asked = [
        preprocess_data(group, None, "problem", "reference", tokenizer.apply_chat_template)
        for group in groups
    ]
    responses = {
        prompt: group["responses"] for (prompt, _), group in zip(asked, groups, strict=True)
    }

    class Generator(samples_generator.SamplesGenerator):
        def _dispatch_prompts_to_vllm(self, prompts, labels, **_):
            pairs = zip(prompts, labels, strict=True)
            return [[rollout(p, label, one) for one in responses[p]] for p, label in pairs]

    # Each of those groups stands where Ray would have a reference to it.
    samples_generator.ray = SimpleNamespace(wait=lambda refs, **_: (refs, []), get=lambda ref: ref)
    args = SimpleNamespace(algo=SimpleNamespace(dynamic_filtering_range=(0, 1)))
    generator = Generator(SimpleNamespace(args=args), None, None, tokenizer, [])
    batches = iter([(None, [prompt], [label], [None]) for prompt, label in asked])
    kept, _, _ = generator._generate_vllm(batches, len(asked), dynamic_filtering=True)
    rewards = torch.cat([one.rewards for one in kept]).flatten().tolist()
    return {"rewards": rewards, "failed": [one.info["failed"].item() for one in kept]}


if __name__ == "__main__":
    calls = json.load(sys.stdin)
    functions = {"verl": verl_rewards, "openrlhf": openrlhf_groups}
    results = {name: functions[name.split()[0]](*arguments) for name, arguments in calls.items()}
    Path(sys.argv[1]).write_text(json.dumps(results))
