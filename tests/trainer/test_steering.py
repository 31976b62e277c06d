"""Runs that start from other runs, and what a run keeps for them."""

import json
import os
import shutil

import pytest
from ebb_binary import ROOT, as_overrides, column, json_lines, on_devices, run, tiny_job
from random_models import save_random_model
from running_jobs import prompts_file, results

WEIGHTS = "policy/model.safetensors"
SAVING = "checkpoint={every: 2, keep: 9}"
SMALL = "rollout={prompts_per_step: 3, samples_per_prompt: 2}"


def lines_of(folder):
    return json_lines((folder / "metrics.jsonl").read_text())


def from_step_2(parent):
    return f"checkpoint.resume_from={parent}/checkpoints/step-2"


@on_devices
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ppo", ["algorithm={kl_target: 0.01, kl_horizon: 64}", "train.precision=bf16"]),
        ("grpo", ["rollout.partial=true", "rollout.stop_token_ids=[1, 2, 3, 4, 5, 6, 7, 8, 9]"]),
        ("dpo", ["models.policy.lora.rank=2", "models.policy.optimizer.schedule=cosine"]),
    ],
)
def test_with_nothing_changed_it_gives_the_bytes_of_an_unbroken_run(
    tmp_path, device, name, settings
):
    parent, child = tmp_path / "parent", tmp_path / "child"
    job = [*settings, SAVING, "train.steps=4", f"device={device}"]
    run(*tiny_job(parent, *job, name=name))
    run(*tiny_job(child, *job, from_step_2(parent), name=name))
    assert results(child)[0] == results(parent)[0][2:]
    for file in (WEIGHTS, "checkpoints/step-4/rank-0.safetensors"):
        assert (child / file).read_bytes() == (parent / file).read_bytes()
    assert json.loads((child / "parent.json").read_text())["changes"] == {}


def test_changes_apply_and_the_new_run_outlives_its_parent(tmp_path):
    parent = tmp_path / "parent"
    run(*tiny_job(parent, "train.steps=2"))
    changes = ["models.policy.optimizer={lr: 5e-4, moments: bf16}", "algorithm.kl_coef=0.5"]
    assert "checkpoint.resume_from" in run(*tiny_job(parent, *changes), status=2).stderr
    changes.append(f"checkpoint.resume_from={parent}")
    assert "choose another output_dir" in run(*tiny_job(parent, *changes), status=2).stderr

    run(*tiny_job(tmp_path / "whole", *changes, "train.steps=4"))
    run(*tiny_job(tmp_path / "broken", *changes))
    shutil.rmtree(parent)
    run(*tiny_job(tmp_path / "broken", *changes, "train.steps=4"))
    assert results(tmp_path / "broken") == results(tmp_path / "whole")
    assert [
        (line["step"], line["policy/lr"], line["kl/coef"]) for line in lines_of(tmp_path / "whole")
    ] == [(3, 5e-4, 0.5), (4, 5e-4, 0.5)]
    recorded = json.loads((tmp_path / "broken/parent.json").read_text())
    assert (recorded["run"], recorded["step"]) == (str(parent), 2)
    assert recorded["changes"]["algorithm.kl_coef"] == {"from": "0.001", "to": "0.5"}


def test_the_algorithm_and_the_layout_may_change(tmp_path):
    run(*tiny_job(tmp_path / "parent", "train.steps=2", name="grpo"))
    job = tiny_job(
        tmp_path / "child", from_step_2(tmp_path / "parent"), "models.policy.optimizer.lr=0"
    )
    assert "has no critic" in run(*job, "parallel.tensor=2", "--nproc", 2).stderr
    assert column(tmp_path / "child", "critic/grad_norm")[0] > 0
    assert (tmp_path / "child" / WEIGHTS).read_bytes() == (
        tmp_path / "parent" / WEIGHTS
    ).read_bytes()


def test_what_cannot_change_is_refused_by_its_key(tmp_path):
    parent = tmp_path / "parent"
    run(*tiny_job(parent, "train.steps=2", name="dpo"))
    for change, key in {
        "models.policy.lora.rank=2": "models.policy.lora",
        "models.policy.optimizer.moments=int8": "optimizer.moments",
        f"models.policy.path={ROOT}/configs/tiny/qwen3-moe": "models.policy.path",
        "algorithm.name=reward_model": "algorithm.name",
        "train.precision=bf16": "train.precision",
        "train.steps=2": "train.steps",
        f"checkpoint.resume_from={tmp_path}": "is no checkpoint",
    }.items():
        job = tiny_job(tmp_path / "child", from_step_2(parent), change, name="dpo")
        assert key in run(*job, status=2).stderr
    assert not (tmp_path / "child").exists()


def test_a_checkpoint_of_format_1_starts_a_run(tmp_path):
    shutil.copytree(ROOT / "tests/trainer/format-1", tmp_path, dirs_exist_ok=True)
    job = ["train", "run/job.yaml", "train.steps=3", "device=cpu", "parallel=null"]
    run(*job, "output_dir=child", "checkpoint.resume_from=run", cwd=tmp_path)
    run(*job, "output_dir=run", cwd=tmp_path)
    assert (tmp_path / "child" / WEIGHTS).read_bytes() == (tmp_path / "run" / WEIGHTS).read_bytes()


def test_format_1_resumes_on_tensor_ranks_whose_padding_it_lacks(tmp_path):
    shutil.copytree(ROOT / "tests/trainer/format-1", tmp_path, dirs_exist_ok=True)
    job = ["train", "run/job.yaml", "output_dir=run", "train.steps=5", "device=cpu"]
    # This makes glibc fill new memory, so that a read of it cannot pass by luck.
    filling = os.environ | {"MALLOC_PERTURB_": "1"}
    run(*job, "parallel.tensor=2", "--nproc", 2, cwd=tmp_path, env=filling)
    assert None not in column(tmp_path / "run", "policy/grad_norm")


def test_unchanged_sources_keep_their_places(tmp_path):
    def mix(**weights):
        sources = [
            {
                "name": name,
                "weight": weight,
                "train": str(
                    prompts_file(tmp_path / f"{name}.jsonl", *(f"{name}{i}" for i in range(9)))
                ),
            }
            for name, weight in weights.items()
        ]
        return as_overrides(
            {
                "data": {"train": None, "sources": sources, "shuffle": False},
                "rollout.samples_per_prompt": 1,
            }
        )

    run(*tiny_job(tmp_path / "parent", SMALL, *mix(a=2, b=1), "train.steps=2"))
    job = [SMALL, *mix(c=1, b=2), from_step_2(tmp_path / "parent")]
    for steps in (3, 4):
        run(*tiny_job(tmp_path / "child", *job, f"train.steps={steps}"))
    assert column(tmp_path / "parent", "prompt", "samples.jsonl") == [
        "a0",
        "b0",
        "a1",
        "a2",
        "b1",
        "a3",
    ]
    assert column(tmp_path / "child", "prompt", "samples.jsonl") == [
        "b2",
        "c0",
        "b3",
        "b4",
        "c1",
        "b5",
    ]


def test_epochs_set_the_steps_and_go_on_from_the_parents_place(tmp_path):
    data = prompts_file(tmp_path / "data.jsonl", *"abcdef")
    job = [
        SMALL,
        f"data.train={data}",
        "rollout.samples_per_prompt=1",
        "models.policy.optimizer.warmup_ratio=0.3",
    ]
    folder = tmp_path / "run"
    assert "just one of" in run(*tiny_job(folder, *job, "train.data_epochs=2"), status=2).stderr
    job.append("train={steps: null, data_epochs: 2}")
    run(*tiny_job(folder, *job))
    assert sorted(column(folder, "prompt", "samples.jsonl")) == sorted("abcdef" * 2)
    assert column(folder, "policy/lr") == [0.005, 0.01, 0.01, 0.01]
    assert "nothing to do" in run("train", folder / "job.yaml").stderr
    assert (
        "has come to step 4" in run(*tiny_job(folder, *job, "train.data_epochs=1"), status=2).stderr
    )
    run(*tiny_job(folder, *job, "train.data_epochs=2.5"))
    assert column(folder, "step") == [1, 2, 3, 4, 5]

    rest = ["train.data_epochs=3", "rollout.prompts_per_step=1", f"checkpoint.resume_from={folder}"]
    run(*tiny_job(tmp_path / "child", *job, *rest))
    seen = [column(each, "prompt", "samples.jsonl") for each in (folder, tmp_path / "child")]
    assert sorted(seen[0] + seen[1]) == sorted("abcdef" * 3)


def test_validation_at_the_start_changes_nothing_and_stands_once(tmp_path):
    job = [
        SMALL,
        f"data.validation={ROOT}/configs/tiny/prompts.jsonl",
        "validation={every: 2, logged_samples: 2}",
    ]
    plain, folder = tmp_path / "plain", tmp_path / "run"
    run(*tiny_job(plain, *job, "train.steps=4"))
    for steps in (2, 4):
        run(*tiny_job(folder, *job, "validation.at_start=true", f"train.steps={steps}"))
    (start, *metrics), files = results(folder)
    assert (metrics, files) == results(plain)
    before = json.loads(run("eval", folder / "job.yaml").stdout)
    assert (dict(start)["step"], dict(start)["val/reward/mean"]) == (0, before["reward/mean"])
    assert column(folder, "step", "validation_samples.jsonl") == [0, 0, 2, 2, 4, 4]
    rescored = ["validation.at_start=true", "rewards.0.weight=2", from_step_2(folder)]
    run(*tiny_job(tmp_path / "child", *job, *rescored))
    baseline = lines_of(tmp_path / "child")[0]
    assert (baseline["step"], baseline["val/reward/mean"]) == (
        2,
        2 * lines_of(folder)[2]["val/reward/mean"],
    )


@pytest.mark.parametrize("mode", ["auto", "max"])
def test_the_best_checkpoint_is_kept(tmp_path, mode):
    job = [
        f"data.validation={tmp_path}/held-out.jsonl",
        "validation.every=1",
        f"checkpoint={{best_metric: val/loss, best_mode: {mode}, keep: 1}}",
        "models.policy.optimizer.lr=0.03",
    ]
    (tmp_path / "held-out.jsonl").write_text('{"text": "The ebb. Zinc quiz, jumpy vixen"}')
    folder = tmp_path / "run"
    for steps in (3, 7):
        run(*tiny_job(folder, *job, f"train.steps={steps}", name="sft"))
    losses = column(folder, "val/loss")
    value = min(losses) if mode == "auto" else max(losses)
    best = losses.index(value) + 1
    assert mode == "max" or best < 6
    assert json.loads((folder / "best.json").read_text()) == {
        "step": best,
        "metric": "val/loss",
        "value": value,
    }
    assert {path.name for path in folder.glob("checkpoints/*")} == {f"step-{best}", "step-7"}
    assert json.loads(run("eval", folder / "best").stdout)["loss"] == pytest.approx(value)
    misspelt = tiny_job(folder, *job, "checkpoint.best_metric=val/los", "train.steps=8", name="sft")
    assert "has no metric val/los," in run(*misspelt).stderr
    assert (folder / "best/manifest.json").exists()


@pytest.mark.parametrize("lora", [0, 4])
def test_a_run_or_a_checkpoint_is_a_model(tmp_path, lora):
    save_random_model(tmp_path / "base", "llama")

    def job(name, path, *overrides):
        return tiny_job(
            tmp_path / name,
            f"models.policy={{path: {path}, init: pretrained}}",
            *overrides,
            name="dpo",
        )

    first = tmp_path / "first"
    run(*job("first", tmp_path / "base", f"models.policy.lora.rank={lora}", SAVING))
    run("export", first / "checkpoints/step-2", tmp_path / "at-2", *(["--adapter"] if lora else []))
    run(*job("of-export", tmp_path / "at-2", "train.steps=4"))
    of_checkpoint = job("of-checkpoint", first / "checkpoints/step-2")
    run("plan", *of_checkpoint[1:])
    run(*of_checkpoint)
    shutil.rmtree(first / "checkpoints")
    run(*of_checkpoint, "train.steps=4")
    assert results(tmp_path / "of-checkpoint") == results(tmp_path / "of-export")
    assert column(tmp_path / "of-export", "policy/loss")[0] == pytest.approx(0.693147, abs=1e-4)

    run(*job("of-run", first, "train.steps=0"), "--nproc", 2)
    for file in (WEIGHTS, "adapter/adapter_model.safetensors")[: 2 if lora else 1]:
        assert (tmp_path / "of-run" / file).read_bytes() == (first / file).read_bytes()
    if lora:
        assert (
            "which has rank 4"
            in run(*job("other", first, "models.policy.lora.rank=8"), status=2).stderr
        )


@pytest.mark.parametrize("source", ["", "best"])
def test_a_run_keeps_what_it_started_from_when_the_other_run_goes_on(tmp_path, source):
    first = tiny_job(
        tmp_path / "first", "checkpoint={best_metric: policy/loss, keep: 9}", name="sft"
    )
    run(*first)
    start = f"models.policy={{path: {tmp_path}/first/{source}, init: pretrained}}"
    whole, broken = (tiny_job(tmp_path / name, start, name="dpo") for name in ("whole", "broken"))
    fork = tiny_job(
        tmp_path / "fork", f"checkpoint.resume_from={tmp_path}/first/{source}", name="sft"
    )
    epochs = [
        "train={steps: null, data_epochs: 1}",
        "checkpoint.final=false",
        "models.policy.lora.rank=2",
    ]
    adapted = tiny_job(tmp_path / "adapted", start, *epochs, name="sft")
    for job in ([*whole, "train.steps=4"], broken, [*fork, "train.steps=4"], adapted):
        run(*job)
    [base] = tmp_path.glob("adapted/start/*/model.safetensors")
    before = base.read_bytes()

    run(*first, "train.steps=6")
    for job in ([*broken, "train.steps=4"], [*fork, "train.steps=5"], adapted):
        run(*job)
    assert results(tmp_path / "broken") == results(tmp_path / "whole")
    assert column(tmp_path / "fork", "step") == [4, 5]
    assert base.read_bytes() == before
