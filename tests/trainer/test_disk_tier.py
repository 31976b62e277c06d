"""Jobs whose offloaded state is on a disk that fills up or fails."""

import os
import resource
from pathlib import Path

from ebb_binary import run, tiny_job
from running_jobs import checkpoints, results, started, wait_for_line

STEPS = 12


def job(folder, *overrides):
    settings = (f"train.steps={STEPS}", "rollout.prompts_per_step=2", "checkpoint.every=1")
    return tiny_job(folder / "run", *settings, *overrides, name="grpo")


def on_disk(folder, *overrides):
    memory = f"memory={{offload: all, host_budget: 200kB, disk_path: {folder / 'disk'}}}"
    return job(folder, memory, *overrides)


def test_a_failed_read_ends_the_job_with_its_cause_and_loses_no_checkpoint(tmp_path):
    with started(on_disk(tmp_path, "train.steps=100000")) as process:
        wait_for_line(process, "saved the checkpoint")
        links = Path(f"/proc/{process.pid}/fd").iterdir()
        scratch = next(link for link in links if "ebb-state" in os.path.realpath(link))
        while process.poll() is None:  # A later write would make the file long again.
            try:
                os.truncate(scratch, 0)
            except OSError:
                break
        log = process.stderr.read()
        assert process.wait() == 1
    assert "memory.disk_path: cannot read offloaded state" in log
    assert "step-1" in checkpoints(tmp_path / "run")
    assert not list((tmp_path / "disk").iterdir())
    run(*on_disk(tmp_path))
    run(*job(tmp_path / "resident"))
    assert results(tmp_path / "run") == results(tmp_path / "resident/run")


def test_a_full_disk_ends_the_job_before_its_first_step(tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    log = run(*on_disk(tmp_path), status=1, preexec_fn=limit_files).stderr
    assert "memory.disk_path: cannot take" in log
    assert "File too large" in log
    assert not checkpoints(tmp_path / "run")


def test_a_budget_that_is_too_small_and_a_path_that_is_a_file_are_refused(tmp_path):
    log = run(*on_disk(tmp_path, "memory.disk_budget=100kB"), status=2).stderr
    assert "more room in memory.disk_path and memory.disk_budget" in log
    (tmp_path / "disk").touch()
    assert "cannot make a file in" in run(*on_disk(tmp_path), status=2).stderr


def test_a_frozen_models_files_must_not_change_while_they_are_read(tmp_path):
    run(*tiny_job(tmp_path / "base", "train.steps=0"))
    model = tmp_path / "base/policy"
    pretrained = (f"models.policy.path={model}", "models.policy.init=pretrained")
    streamed = ("memory.stream_layers=always", "memory.host_budget=1MB", "train.steps=100000")
    with started(on_disk(tmp_path, *pretrained, *streamed)) as process:
        wait_for_line(process, "the weights of reference from its files")
        wait_for_line(process, "step 1/")
        (model / "model.safetensors").touch()
        log = process.stderr.read()
        assert process.wait() == 1
    assert "model.safetensors has changed" in log
