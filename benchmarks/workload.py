"""A benchmark job's shape, read from the resolved job that a run leaves, and its floor."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

# Sustained bf16 FLOP/s and bytes a second, as measured by large products and copies.
CEILINGS = {"H100": (726e12, 3025e9), "H200": (677e12, 4300e9)}
ADAM_BYTES = 30  # Of a parameter: gradient, main weight and moments in; those and the weight out.


@dataclass
class Workload:
    algorithm: str
    model_folder: Path
    prompts: int
    samples_per_prompt: int
    prompt_tokens: int
    shortest_response: int
    longest_response: int

    @staticmethod
    def of_run(folder: Path) -> "Workload":
        job = yaml.safe_load((folder / "job.yaml").read_text())
        rollout = job["rollout"]
        return Workload(
            job["algorithm"]["name"],
            Path(job["models"]["policy"]["path"]),
            rollout["prompts_per_step"],
            rollout["samples_per_prompt"],
            job["data"]["random_prompt_tokens"],
            rollout["random_min_new_tokens"] or rollout["max_new_tokens"],
            rollout["max_new_tokens"],
        )

    def rows_alive(self, position: int) -> float:
        """How many responses are expected to have a token at this position."""
        lengths = self.longest_response - self.shortest_response + 1
        return (
            self.prompts
            * self.samples_per_prompt
            * min(1, (self.longest_response - position) / lengths)
        )

    def floor(self, flops: float, bandwidth: float) -> dict[str, float]:
        """The least seconds that the ceilings allow.

        It counts products, attention, and the bytes that decoding and Adam move. A prompt is
        computed and read once for its group.
        """
        config: dict[str, Any] = json.loads((self.model_folder / "config.json").read_text())
        hidden, layers, heads = (
            config[key] for key in ("hidden_size", "num_hidden_layers", "num_attention_heads")
        )
        head_size = config.get("head_dim", hidden // heads)
        queries, keys = heads * head_size, config["num_key_value_heads"] * head_size
        body = layers * hidden * (2 * queries + 2 * keys + 3 * config["intermediate_size"])
        head = config["vocab_size"] * hidden

        def token_flops(context: float) -> float:
            return float(2 * body + 4 * layers * queries * context)

        prefill = self.prompts * self.prompt_tokens * token_flops(self.prompt_tokens / 2)
        scalar_pass, head_flops, decoding = prefill, 0.0, 0.0
        for position in range(self.longest_response):
            rows = self.rows_alive(position)
            scalar_pass += rows * token_flops(self.prompt_tokens + position)
            head_flops += rows * 2 * head
            cached = min(self.prompts, rows) * self.prompt_tokens + rows * position
            decoding += (
                2 * (body + head) * max(1 / bandwidth, rows / flops)
                + 4 * layers * keys * cached / bandwidth
            )
        critics = int(self.algorithm == "ppo")
        return {
            "rollout": prefill / flops + decoding,
            "scoring": (head_flops + (1 + 2 * critics) * scalar_pass) / flops,
            "update": 3 * (head_flops + (1 + critics) * scalar_pass) / flops
            + (1 + critics) * ADAM_BYTES * (body + head) / bandwidth,
        }
