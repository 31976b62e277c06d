"""Short GRPO runs of a random model of any family."""

import json
import os
import shutil

from ebb_binary import as_overrides, column, run
from plain_training import OPTIMIZER
from random_models import save_random_model
from running_jobs import REWARD_SCRIPT, prompts_file, results

# Both prompts are longer than every sliding window and original context length of these models.
PROMPTS = ["The tide goes out twice a day, and", "Boats that floated in the morning lie on"]
GROUP = 3
# With several threads, LibTorch cuts its loops at places that depend on the batch.
THREADS = os.environ | {"OMP_NUM_THREADS": "3"}


def write_job(folder, kl_coef, max_new_tokens):
    """Writes job.yaml with its prompts and its reward, for the model in `folder`/model."""
    prompts_file(folder / "prompts.jsonl", *PROMPTS)
    (folder / "reward.sh").write_text(REWARD_SCRIPT)
    # With this epsilon, Adam's update is nearly proportional to the gradient.
    optimizer = OPTIMIZER | {"lr": 0.03, "eps": 0.01, "weight_decay": 0}
    job = {
        "device": "cpu",
        "algorithm": {"name": "grpo", "kl_coef": kl_coef},
        "models": {"policy": {"path": "model", "optimizer": optimizer}},
        "rewards": [{"command": ["sh", "reward.sh"]}],
        "data": {"train": "prompts.jsonl"},
        "rollout": {
            "prompts_per_step": 2,
            "samples_per_prompt": GROUP,
            "max_new_tokens": max_new_tokens,
        },
        "train": {"steps": 2},
    }
    (folder / "job.yaml").write_text(json.dumps(job))


class GrpoJob:
    def __init__(self, folder, architecture, settings, **changes):
        """`changes` are to the model's config."""
        self.folder = folder
        self.model = save_random_model(folder / "model", architecture, changes=changes)
        self.settings = settings
        write_job(folder, kl_coef=0.01, max_new_tokens=12)

    def command(self, verb, name, settings):
        chosen = {"output_dir": str(self.folder / name)} | self.settings | settings
        return [verb, self.folder / "job.yaml", *as_overrides(chosen)]

    def train(self, name, settings=None, ranks=1):
        launch = ["--nproc", ranks] if ranks > 1 else []
        threads = THREADS if ranks == 1 else None
        run(*self.command("train", name, settings or {}), *launch, env=threads)
        return self.folder / name

    def refusal(self, settings):
        return run(*self.command("plan", "plan", settings), status=2).stderr

    def assert_offloading_and_a_resume_change_no_bit(self):
        plain = self.train(
            "plain", {"memory.offload": "none", "checkpoint": {"every": 1, "keep": 2}}
        )
        shutil.copytree(plain, self.folder / "resumed")
        for later in ("checkpoints/step-2", "policy"):
            shutil.rmtree(self.folder / "resumed" / later)
        streamed = {"memory.offload": "all", "memory.stream_layers": "always"}
        assert results(self.train("resumed", streamed)) == results(plain)
        assert results(self.train("offloaded", {"memory.offload": "all"})) == results(plain)
        return plain


def responses(folder):
    return column(folder, "response_ids", "samples.jsonl")
