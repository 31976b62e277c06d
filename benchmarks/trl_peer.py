"""Prints TRL's seconds per step on the workload of a finished run. See requirements.txt.

TRL gets its fastest settings: pure bf16, which is less work than Ebb does, and no recomputation.
"""

import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pyarrow
import torch
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    PreTrainedTokenizerFast,
    TrainerCallback,
)
from workload import Workload

STEPS = 3
QUIET = {
    "report_to": [],
    "save_strategy": "no",
    "disable_tqdm": True,
    "gradient_checkpointing": False,
}


def dataset_of(**columns: list[Any]) -> Any:
    # Without a given fingerprint the table is pickled, which fails with some versions of pyarrow.
    return Dataset(pyarrow.table(columns), fingerprint="prompts")


def seconds_per_step(trainer: Any) -> float:
    """The median, without the first step."""
    ends: list[float] = []

    def note_end(*_: object, **__: object) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        ends.append(time.perf_counter())

    clock = TrainerCallback()
    clock.on_step_end = note_end
    trainer.add_callback(clock)
    trainer.train()
    return statistics.median(
        later - earlier for earlier, later in zip(ends, ends[1:], strict=False)
    )


class Peer:
    def __init__(self, workload: Workload, folder: str) -> None:
        self.workload = workload
        self.folder = folder
        self.config = AutoConfig.from_pretrained(
            workload.model_folder, num_labels=1, pad_token_id=0, eos_token_id=1
        )
        words = Tokenizer(
            models.WordLevel({f"t{i}": i for i in range(self.config.vocab_size)}, unk_token="t2")
        )
        words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        self.tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=words, pad_token="t0", eos_token="t1", padding_side="left"
        )
        self.prompts = [
            random.choices(range(3, self.config.vocab_size), k=workload.prompt_tokens)
            for _ in range(workload.prompts * STEPS)
        ]

    def model(self, kind: Any = AutoModelForCausalLM) -> Any:
        with torch.device("cuda"):
            return kind.from_config(self.config, dtype=torch.bfloat16)

    def grpo(self) -> Any:
        from trl import GRPOConfig, GRPOTrainer

        self.model().save_pretrained(self.folder)
        settings = GRPOConfig(
            output_dir=self.folder,
            max_steps=STEPS,
            num_generations=self.workload.samples_per_prompt,
            per_device_train_batch_size=16,
            gradient_accumulation_steps=self.workload.prompts
            * self.workload.samples_per_prompt
            // 16,
            max_completion_length=self.workload.longest_response,
            beta=0.001,
            bf16=True,
            model_init_kwargs={"dtype": torch.bfloat16},
            **QUIET,
        )
        return GRPOTrainer(
            model=self.folder,
            args=settings,
            train_dataset=dataset_of(prompt=self.tokenizer.batch_decode(self.prompts)),
            processing_class=self.tokenizer,
            reward_funcs=lambda completions, **_: [-float(len(text)) for text in completions],
        )

    def ppo(self) -> Any:
        from trl.experimental.ppo import PPOConfig, PPOTrainer

        settings = PPOConfig(
            output_dir=self.folder,
            total_episodes=len(self.prompts),
            per_device_train_batch_size=8,
            gradient_accumulation_steps=self.workload.prompts // 8,
            local_rollout_forward_batch_size=self.workload.prompts,
            response_length=self.workload.longest_response,
            num_ppo_epochs=1,
            num_sample_generations=0,
            bf16=True,
            **QUIET,
        )
        data = dataset_of(input_ids=self.prompts)
        return PPOTrainer(
            args=settings,
            processing_class=self.tokenizer,
            model=self.model(),
            ref_model=self.model(),
            reward_model=self.model(AutoModelForSequenceClassification),
            value_model=self.model(AutoModelForSequenceClassification),
            train_dataset=data,
            eval_dataset=data,
        )


if __name__ == "__main__":
    # cuDNN's attention plans anew for every length, and gave NaN gradients on padded rows.
    torch.backends.cuda.enable_cudnn_sdp(False)
    with tempfile.TemporaryDirectory() as scratch:
        peer = Peer(Workload.of_run(Path(sys.argv[1])), scratch)
        print(seconds_per_step(peer.grpo() if peer.workload.algorithm == "grpo" else peer.ppo()))
