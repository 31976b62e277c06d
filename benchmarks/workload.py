"""A benchmark job's shape, read from the resolved job that a run leaves, and its floor."""

import bisect
import json
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import yaml
from model_shape import ModelShape

# Sustained bf16 FLOP/s and bytes a second, as measured by large products and copies.
CEILINGS = {"H100": (726e12, 3025e9), "H200": (677e12, 4300e9)}
ADAM_BYTES = 30  # Of a parameter: gradient, main weight and moments in; those and the weight out.


Step = TypeVar("Step")


def timed(steps: list[Step]) -> list[Step]:
    """The first step is a warm-up, unless it is the only one."""
    return steps[1:] or steps


@dataclass
class Workload:
    algorithm: str
    model_folder: Path
    prompts: int
    samples_per_prompt: int
    prompt_tokens: int
    longest_response: int
    lora: bool
    lengths: list[list[int]]  # Of the responses, for each step that is timed.

    @staticmethod
    def of_run(folder: Path) -> "Workload":
        job = yaml.safe_load((folder / "job.yaml").read_text())
        rollout = job["rollout"]
        steps = range(1, job["train"]["steps"] + 1)
        count = rollout["prompts_per_step"] * rollout["samples_per_prompt"]
        # The floor of episodes counts only the sampled tokens, as if they were one turn.
        turns = rollout["max_turns"] if job.get("environment") else 1
        lengths = [[turns * rollout["max_new_tokens"]] * count for _ in steps]
        if rollout["random_min_new_tokens"]:
            logged = map(json.loads, (folder / "samples.jsonl").read_text().splitlines())
            drawn = [(sample["step"], len(sample["response_ids"])) for sample in logged]
            lengths = [[length for of, length in drawn if of == step] for step in steps]
            if len(drawn) != count * len(steps):
                raise RuntimeError("with ragged lengths, train.logged_samples must cover all")
        return Workload(
            job["algorithm"]["name"],
            Path(job["models"]["policy"]["path"]),
            rollout["prompts_per_step"],
            rollout["samples_per_prompt"],
            job["data"]["random_prompt_tokens"],
            rollout["max_new_tokens"],
            job["models"]["policy"]["lora"]["rank"] > 0,
            timed(lengths),
        )

    def floor(self, lengths: list[int], flops: float, bandwidth: float) -> dict[str, float]:
        """The least seconds that the ceilings allow for a step with these responses.

        It counts matmuls, attention, and the bytes that decoding and Adam move. A prompt is
        computed and read once for its group. LoRA's own matmuls are free.
        """
        model = ModelShape(json.loads((self.model_folder / "config.json").read_text()))
        attention, mlp, head = model.attention, model.mlp, model.head
        experts, chosen = model.experts, model.chosen
        body = attention + chosen * mlp

        # The FLOPs of one forward pass: of the blocks' matmuls, of attention and of the head.
        matmuls = 2.0 * body * self.prompts * self.prompt_tokens
        scores = float(self.prompts * sum(map(model.attention_flops, range(self.prompt_tokens))))
        logits = 0.0
        rollout = (matmuls + scores) / flops
        rising = sorted(lengths)
        for position in range(rising[-1]):
            rows = len(rising) - bisect.bisect_right(rising, position)
            matmuls += rows * 2 * body
            scores += rows * model.attention_flops(self.prompt_tokens + position)
            logits += rows * 2 * head
            weights = attention + head + experts * (1 - (1 - chosen / experts) ** rows) * mlp
            cached = model.cache_bytes(min(self.prompts, rows), rows, self.prompt_tokens, position)
            rollout += 2 * max(weights / bandwidth, rows * (body + head) / flops)
            rollout += cached / bandwidth
        trained = 2 if self.algorithm == "ppo" else 1
        passes = 2 if self.lora else 3
        stepped = 0 if self.lora else trained * (attention + experts * mlp + head)
        return {
            "rollout": rollout,
            "scoring": (logits + (2 * trained - 1) * (matmuls + scores)) / flops,
            "update": (passes * (logits + trained * matmuls) + 3 * trained * scores) / flops
            + ADAM_BYTES * stepped / bandwidth,
        }
