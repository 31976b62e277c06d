"""A signal saves the last whole step without waiting for the step in progress."""

import os
import pty
import random
import signal
import subprocess
import time

import pytest
from ebb_binary import BINARY, TINY_MODEL, column, on_devices, run, tiny_job
from running_jobs import (
    checkpoints,
    children,
    program_reward,
    prompts_file,
    results,
    started,
    wait_for_line,
    wait_until,
)

ENDLESS = "train.steps=100000"
SMALL = ("rollout={prompts_per_step: 2, max_new_tokens: 4}", "algorithm.kl_target=0.1")


def stop(process, number=signal.SIGTERM, target=None):
    """Returns the rest of the log of a job that the signal has stopped."""
    os.kill(target or process.pid, number)
    log = process.communicate(timeout=300)[1]
    assert process.returncode == 1, log
    assert f"received {number.name}" in log
    assert f"stopped by {number.name}" in log
    assert "error" not in log
    return log


@on_devices
@pytest.mark.parametrize(
    ("ranks", "workers", "pipe"), [(1, 0, False), (1, 2, True), (2, 0, True), (2, 2, False)]
)
def test_stops_at_random_moments_change_no_byte(tmp_path, ranks, workers, pipe, device):
    def job(name, *overrides):
        settings = [
            *SMALL,
            f"device={device}",
            "train={precision: bf16, epochs: 2}",
            "memory.offload=all",
            f"data.validation={prompts_file(tmp_path / 'held_out.jsonl', 'Sea', 'Salt')}",
            "validation.every=2",
            *([program_reward(tmp_path, workers=workers)] if workers else []),
        ]
        return [*tiny_job(tmp_path / name, *settings, *overrides), "--nproc", ranks]

    chance = random.Random(10 * ranks + workers)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        with started(job("run", ENDLESS)) as process:
            wait_for_line(process, "s/step")
            time.sleep(chance.random() * 0.3)
            # A terminal signals the process group, and Slurm every process of the job.
            rank_0 = children(process.pid)[0] if ranks > 1 else process.pid
            for program in children(rank_0) if number == signal.SIGTERM else []:
                os.kill(program, number)
            if pipe:
                process.stderr.close()  # The same signal ends `tee`.
                os.killpg(process.pid, number)
                assert process.wait(timeout=300) == 1
            else:
                stop(process, number, target=-process.pid)
        last = column(tmp_path / "run", "step")[-1]
        assert f"step-{last}" in checkpoints(tmp_path / "run")
    assert run(*job("run", f"train.steps={last + 1}")).stderr.count("s/step") == 1
    run(*job("unbroken", f"train.steps={last + 1}"))
    assert results(tmp_path / "run") == results(tmp_path / "unbroken")


@pytest.mark.parametrize("hanging_prompt", ["third", "held out"])
def test_a_reward_that_never_answers_is_not_awaited(tmp_path, hanging_prompt):
    def job(name):
        data = {
            "train": str(prompts_file(tmp_path / "train.jsonl", "first", "second", "third")),
            "validation": str(prompts_file(tmp_path / "held_out.jsonl", "held out")),
            "shuffle": False,
        }
        settings = (f"data={data}", "validation.every=2", "rollout.prompts_per_step=1")
        reward = program_reward(tmp_path, workers=2)
        return [*tiny_job(tmp_path / name, *SMALL, *settings, reward), "--nproc", 2]

    (tmp_path / "hang").write_text(f"*{hanging_prompt}*")
    with started(job("run")) as process:
        wait_until(process, (tmp_path / "hanging").exists)
        # Rank 0 runs the reward, and has to hear of the signal from rank 1.
        assert "Step 2 is saved" in stop(process, target=children(process.pid)[1])
    (tmp_path / "hang").unlink()
    assert run(*job("run")).stderr.count("s/step") == 1
    run(*job("unbroken"))
    assert results(tmp_path / "run") == results(tmp_path / "unbroken")


@pytest.mark.parametrize("layout", ["data=2", "tensor=2"])
def test_a_long_rollout_is_not_awaited(tmp_path, layout):
    rollout = (
        "rollout={max_new_tokens: 8000, ignore_eos: true, prompts_per_step: 4096, max_rows: 2}"
    )
    job = tiny_job(tmp_path, rollout, f"parallel.{layout}", name="grpo")
    with started([*job, "--nproc", 2]) as process:
        wait_until(process, (tmp_path / "tensorboard").exists)
        time.sleep(0.5)
        assert "No step was whole yet" in stop(process, target=children(process.pid)[0])
    # The run has made no step, so its folder is free for any job.
    run(*tiny_job(tmp_path, "train.steps=1", name="sft"))


@pytest.mark.parametrize(
    "settings",
    [
        ["parallel.data=2"],
        ["parallel.tensor=2"],
        ["parallel.pipeline=2"],
        ["parallel.sharding=full"],
        ["parallel.expert=2", f"models.policy.path={TINY_MODEL.with_name('qwen3-moe')}"],
    ],
    ids=lambda settings: settings[0],
)
def test_a_long_backward_pass_is_not_awaited(tmp_path, settings):
    job = tiny_job(
        tmp_path,
        "train={examples_per_step: 200000, microbatch_tokens: 1}",
        "memory.offload=all",
        *settings,
        name="sft",
    )
    with started([*job, "--nproc", 2]) as process:
        wait_until(process, (tmp_path / "tensorboard").exists)
        time.sleep(1.5)
        assert "No step was whole yet" in stop(process, target=children(process.pid)[1])


def test_nohup_is_honoured(tmp_path):
    def ignore_hangups():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    job = [*tiny_job(tmp_path, ENDLESS, name="sft"), "--nproc", 2]
    with started(job, preexec_fn=ignore_hangups) as process:
        wait_for_line(process, "s/step")
        os.killpg(process.pid, signal.SIGHUP)
        steps = len(column(tmp_path, "step"))
        wait_for_line(process, f"step {steps + 10}/")
        stop(process)


def test_ctrl_c_through_tee_is_acknowledged_on_the_terminal(tmp_path):
    job = [str(each) for each in (BINARY, *tiny_job(tmp_path / "run", ENDLESS, name="sft"))]
    terminal, device = pty.openpty()
    pipeline = ["sh", "-c", 'trap : INT; "$@" 2>&1 | tee log; echo over', "sh", *job]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), device)
    with subprocess.Popen(["setsid", "--ctty", *pipeline], cwd=tmp_path, **streams):
        screen = b""
        while b"s/step" not in screen and b"over" not in screen:
            screen += os.read(terminal, 4096)
        os.write(terminal, b"\x03")
        while b"over" not in screen:
            screen += os.read(terminal, 4096)
    os.close(terminal)
    os.close(device)
    last = column(tmp_path / "run", "step")[-1]
    assert f"stopped by SIGINT. Step {last} is saved".encode() in screen


def test_signals_from_the_last_step_to_the_exit_let_the_export_finish(tmp_path):
    with started([*tiny_job(tmp_path, name="sft"), "--nproc", 2]) as process:
        wait_for_line(process, "step 3/3")
        while process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)
            time.sleep(0.002)
        assert process.returncode == 0, process.stderr.read()
    assert (tmp_path / "policy/model.safetensors").exists()


@pytest.mark.parametrize(("ranks", "status"), [(1, -signal.SIGTERM), (2, 1)])
def test_a_signal_while_loading_ends_the_job_at_once(tmp_path, ranks, status):
    never_ready = f"rewards=[{{command: [sh, -c, 'touch up; sleep 6000'], folder: {tmp_path}}}]"
    job = tiny_job(tmp_path / "run", never_ready, "rewards.0.timeout_seconds=6000")
    with started([*job, "--nproc", ranks]) as process:
        wait_until(process, (tmp_path / "up").exists)
        process.terminate()
        assert process.communicate(timeout=300)[1].count("stopped by") == 1
        assert process.returncode == status
    assert not (tmp_path / "run").exists()
