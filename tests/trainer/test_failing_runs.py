"""A job whose reward fails, or whose weights diverge, leaves a folder from which one can go on."""

import json
import math
import re

import pytest
from ebb_binary import TINY_MODEL, answers, column, json_lines, run, tiny_job
from running_jobs import checkpoints, program_reward, prompts_file, results
from safetensors.torch import load_file, save_file


def reward_job(folder, name, *overrides):
    """Step N trains on the Nth prompt, and the last step is validated."""
    data = {
        "train": str(prompts_file(folder / "train.jsonl", "first", "second", "third")),
        "validation": str(prompts_file(folder / "held_out.jsonl", "held out")),
        "shuffle": False,
    }
    settings = (f"data={data}", "rollout.prompts_per_step=1", program_reward(folder))
    return tiny_job(folder / name, *settings, *overrides)


@pytest.mark.parametrize(("prompt", "saved", "ranks"), [("third", 2, 2), ("held out", 3, 1)])
def test_a_failed_reward_saves_the_last_whole_step(tmp_path, prompt, saved, ranks):
    job = [*reward_job(tmp_path, "run"), "--nproc", ranks]
    (tmp_path / "fail").write_text(f"*{prompt}*")
    log = run(*job, status=1).stderr
    assert log.count("error:") == 1
    assert f"reported an error: 'no luck'. Step {saved} is saved" in log
    assert checkpoints(tmp_path / "run") == {f"step-{saved}"}
    assert not (tmp_path / "run/policy").exists()

    (tmp_path / "fail").unlink()
    assert run(*job).stderr.count("s/step") == 3 - saved
    run(*reward_job(tmp_path, "unbroken"), "--nproc", ranks)
    assert results(tmp_path / "run") == results(tmp_path / "unbroken")


def test_on_error_scores_only_the_failing_samples(tmp_path):
    (tmp_path / "fail").write_text("*second*")
    job = reward_job(tmp_path, "run", "rollout.prompts_per_step=2", "rewards.0.on_error=-7")
    assert "4 samples get -7" in run(*job, "--nproc", 2).stderr
    assert column(tmp_path / "run", "reward/0/failed_samples") == [4, 0, 4]
    for sample in json_lines((tmp_path / "run/samples.jsonl").read_text()):
        assert (sample["reward"] == -7) == (sample["prompt"] == "second")


def test_a_reward_model_that_gives_nan_fails_like_any_reward(tmp_path):
    run(*tiny_job(tmp_path / "judge", "train.steps=0", name="reward_model"))
    file = tmp_path / "judge/policy/model.safetensors"
    weights = load_file(file)
    ids = answers("tokenize", TINY_MODEL, [{"text": "ŉ"}])[0]["ids"]
    weights["model.embed_tokens.weight"][ids[-1]] = math.nan
    save_file(weights, file)
    settings = (
        f"rewards=[{{model: {file.parent}}}]",
        f"data={{train: {prompts_file(tmp_path / 'p.jsonl', 'a', 'ŉ')}, shuffle: false}}",
        "rollout={prompts_per_step: 1, samples_per_prompt: 2, max_new_tokens: 1}",
    )
    log = run(*tiny_job(tmp_path / "run", *settings), "--nproc", 2, status=1).stderr
    assert "not a finite number, in fp32. Step 1 is saved" in log
    run(*tiny_job(tmp_path / "lenient", *settings, "rewards.0.on_error=0.5"))
    assert column(tmp_path / "lenient", "reward/0/failed_samples") == [0, 2, 0]
    assert column(tmp_path / "lenient", "reward/mean")[1] == 0.5


@pytest.mark.parametrize(
    ("name", "ranks", "settings"),
    [
        ("sft", 1, ["train.precision=fp16", "models.policy.optimizer.lr=10"]),
        ("sft", 2, ["train.precision=bf16", "models.policy.optimizer={lr: 1e9, weight_decay: 1}"]),
        ("grpo", 2, ["models.policy.optimizer={lr: 1e9, weight_decay: 1}", "parallel.tensor=2"]),
    ],
)
def test_a_diverged_run_goes_on_from_its_last_good_checkpoint(tmp_path, name, ranks, settings):
    saving = "checkpoint={every: 1, keep: 1}"
    job = tiny_job(tmp_path, "train.steps=1000", saving, *settings, name=name)
    log = run(*job, "--nproc", ranks, status=1).stderr
    assert not (tmp_path / "policy").exists()
    norms = column(tmp_path, "policy/grad_norm")
    assert len(norms) < 40
    # The checkpoint before the last finite step is the last one that a finite step followed.
    good = max(step for step, norm in enumerate(norms, 1) if norm is not None) - 1
    assert f"The checkpoint of step {good} is the last" in log or good == 0
    assert {each for each in checkpoints(tmp_path) if "." not in each} == (
        {f"step-{good}"} if good else set()
    )

    key = re.search(r"the same command with a lower ([\w.]+\w)", log)[1]
    log = run(*job, f"{key}=1e-9", f"train.steps={good + 1}", "--nproc", ranks).stderr
    assert log.count("s/step") == 1
    assert column(tmp_path, "policy/grad_norm") == norms[: good + 1]
    assert checkpoints(tmp_path) >= {f"step-{good + 1}"}
    assert f"step-{good}" not in checkpoints(tmp_path)


@pytest.mark.parametrize(("before", "after"), [("int8", "fp32"), ("fp32", "int8")])
def test_a_diverged_run_cannot_change_the_precision_of_its_moments(tmp_path, before, after):
    ruinous = "models.policy.optimizer={lr: 1e3, weight_decay: 1}"
    job = tiny_job(tmp_path, "train.steps=1000", "checkpoint.every=1", ruinous, name="sft")
    key = "models.policy.optimizer.moments"
    assert "is the last that a finite step" in run(*job, f"{key}={before}", status=1).stderr
    assert key in run(*job, "models.policy.optimizer.lr=1e-9", f"{key}={after}", status=2).stderr


def test_the_limit_counts_skipped_updates_and_the_last_update_is_checked_too(tmp_path):
    job = tiny_job(tmp_path, "train.precision=fp16", "models.policy.optimizer.lr=10", name="sft")
    run(*job, "train={steps: 1000, max_skipped_updates: 3}", status=1)
    losses = column(tmp_path, "policy/loss")
    assert losses.count(None) == 3
    # The update of this step ruins the weights, and no further step would show it.
    log = run(*job, f"train.steps={losses.index(None)}", status=1).stderr
    assert "the outputs of the policy are not finite" in log
    assert not (tmp_path / "policy").exists()
    run(*job, "train.precision=bf16", "models.policy.optimizer.lr=1e-3", "seed=1")


def test_the_search_for_a_loss_scale_is_no_divergence(tmp_path):
    train = {
        "steps": 30,
        "precision": "fp16",
        "max_skipped_updates": 1,
        "loss_scale": {"initial": 2**36},
    }
    run(*tiny_job(tmp_path, f"train={json.dumps(train)}", name="sft"))
    assert 10 < column(tmp_path, "policy/skipped_updates")[-1] < 30
