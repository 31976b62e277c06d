"""Times a step of the sentiment example on the CPU, in Ebb and in TRL. See requirements.txt.

TRL's reward model has to read the policy's ids, so it gets distilgpt2 with a scalar head, which
has the shape of the DistilBERT classifier. Ebb also offloads all four models, as the example does.
"""

import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

from run import BINARY, ROOT, output_of
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer
from trl.experimental.ppo import PPOConfig, PPOTrainer
from trl_peer import QUIET, seconds_per_step

EXAMPLE = ROOT / "examples/sentiment"
MODEL = "distilbert/distilgpt2"
STEPS, PROMPTS, NEW_TOKENS = 4, 32, 24


def time_ebb(folder: Path) -> float:
    # TRL never stops a response early.
    overrides = [
        "device=cpu",
        f"train={{steps: {STEPS}, export: false}}",
        "rollout.ignore_eos=true",
    ]
    output_of(BINARY, "train", EXAMPLE / "job.yaml", f"output_dir={folder}", *overrides)
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    return float(statistics.median(json.loads(line)["time/step"] for line in lines[1:]))


def time_trl(folder: Path) -> float:
    tokenizer: Any = AutoTokenizer.from_pretrained(
        MODEL, padding_side="left", pad_token="<|endoftext|>"
    )
    prompts = [
        json.loads(line)["prompt"] for line in (EXAMPLE / "prompts.jsonl").read_text().splitlines()
    ]
    data = [{"input_ids": ids} for ids in tokenizer(prompts).input_ids]
    settings = PPOConfig(
        output_dir=str(folder),
        total_episodes=STEPS * PROMPTS,
        per_device_train_batch_size=PROMPTS,
        local_rollout_forward_batch_size=PROMPTS,
        response_length=NEW_TOKENS,
        num_ppo_epochs=1,
        num_sample_generations=0,
        use_cpu=True,
        bf16=False,
        **QUIET,
    )
    trainer = PPOTrainer(
        args=settings,
        processing_class=tokenizer,
        model=AutoModelForCausalLM.from_pretrained(MODEL),
        ref_model=AutoModelForCausalLM.from_pretrained(MODEL),
        reward_model=AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=1),
        value_model=AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=1),
        train_dataset=data,
        eval_dataset=data,
    )
    return seconds_per_step(trainer)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = time_ebb(Path(scratch) / "ebb"), time_trl(Path(scratch) / "trl")
        print(f"Ebb {ours:.2f} s a step, TRL {theirs:.2f} s")
