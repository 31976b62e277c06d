"""Jobs that are killed, stopped or run out of disk, and are then started again."""

import os
import random
import resource
import signal
import subprocess
import time

import pytest
from ebb_binary import BINARY, column, on_devices, run, tiny_job

STEPS = 100


def job(folder, *overrides):
    return tiny_job(
        folder,
        f"train={{steps: {STEPS}, precision: bf16}}",
        "rollout={prompts_per_step: 1, max_new_tokens: 3}",
        "algorithm.kl_target=0.1",
        "memory.offload=all",
        *overrides,
    )


def start(arguments, **options):
    command = [str(each) for each in (BINARY, *arguments)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


def wait_for(process, text):
    assert any(text in line for line in process.stderr)


def assert_same_run(folder, unbroken):
    assert column(folder, "step") == list(range(1, STEPS + 1))
    for name in ("policy/model.safetensors", "samples.jsonl"):
        assert (folder / name).read_bytes() == (unbroken / name).read_bytes()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run(*job(folder))
    return folder


def saves_under_way(folder):
    return list(folder.glob("checkpoints/*.partial"))


def test_twenty_kills_lose_nothing(tmp_path, unbroken):
    arguments = job(tmp_path, "checkpoint.every=1")
    chance = random.Random(0)
    inside_a_save = 0
    for kill in range(20):
        with start(arguments) as process:
            # A fifth come while it loads or restores, and two fifths wait for a save to begin.
            wait_for(process, "Memory per rank")
            for _ in range(chance.randrange(1, 3) if kill % 5 else 0):
                wait_for(process, "saved the checkpoint")
            while kill % 5 in (1, 3) and not saves_under_way(tmp_path):
                assert process.poll() is None
            time.sleep(chance.random() * (0.02 if kill % 5 in (1, 3) else 0.2))
            process.kill()
        assert process.returncode == -signal.SIGKILL
        inside_a_save += bool(saves_under_way(tmp_path))
    assert inside_a_save >= 1

    log = run(*arguments, "checkpoint.every=99").stderr
    assert "resuming after step" in log
    assert log.count("s/step") < STEPS
    assert_same_run(tmp_path, unbroken)
    assert set(os.listdir(tmp_path / "checkpoints")) == {f"step-{STEPS - 1}", f"step-{STEPS}"}


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_stops(tmp_path, ranks, number):
    arguments = [*job(tmp_path, "train.steps=100000"), "--nproc", ranks]
    with start(arguments, start_new_session=True) as process:
        wait_for(process, "step 2/")
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        assert "The same command resumes" in process.communicate(timeout=120)[1]
    assert process.returncode == 1
    last = column(tmp_path, "step")[-1]
    assert os.listdir(tmp_path / "checkpoints") == [f"step-{last}"]
    assert run(*job(tmp_path, f"train.steps={last + 1}")).stderr.count("s/step") == 1


def test_a_save_that_cannot_be_written_spares_the_one_before(tmp_path, unbroken):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))

    run(*job(tmp_path, "train.steps=5", "checkpoint.keep=1"))
    arguments = job(tmp_path, "checkpoint={every: 50, keep: 1}")
    log = run(*arguments, status=1, preexec_fn=limit_files).stderr
    assert "step-50.partial/rank-0.safetensors: File too large. Make room" in log
    assert "resuming after step 5" in run(*arguments).stderr
    assert_same_run(tmp_path, unbroken)


def test_a_save_needs_room_for_only_one_checkpoint_more_than_it_keeps(tmp_path):
    # The reward puts a file where the third checkpoint would go, which stops the run as it begins.
    blocked = tmp_path / "run/checkpoints/step-3.partial"
    script = 'while read -r line; do mkdir -p "${1%/*}"; touch "$1"; echo ${#line}; done'
    (tmp_path / "reward.sh").write_text(script)
    reward = f"rewards=[{{command: [sh, {tmp_path / 'reward.sh'}, {blocked}]}}]"
    run(*job(tmp_path / "run", reward, "checkpoint={every: 1, keep: 1}"), status=1)
    assert sorted(os.listdir(blocked.parent)) == ["step-2", blocked.name]


def test_two_jobs_cannot_share_a_folder(tmp_path):
    arguments = job(tmp_path, "train.steps=100000")
    with start(arguments) as process:
        wait_for(process, "s/step")
        try:
            assert "is in use by a job that is running" in run(*arguments, status=2).stderr
        finally:
            process.kill()


@on_devices
def test_a_damaged_checkpoint_is_named_and_any_is_exported(tmp_path, device):
    folder = tmp_path / "run"
    run(*job(folder, f"device={device}", "train.steps=3", "checkpoint.every=1"))
    run("export", folder / "checkpoints/step-3", tmp_path / "out")
    (folder / "checkpoints/step-3/rank-0.safetensors").write_bytes(b"")
    log = run(*job(folder, f"device={device}", "train.steps=4", "checkpoint.every=1")).stderr
    assert "step-3/rank-0.safetensors has 0 bytes" in log
    assert "resuming after step 2" in log
    run("export", folder / "checkpoints/step-3", "--output", tmp_path / "again")
    first, again = (tmp_path / name / "model.safetensors" for name in ("out", "again"))
    assert first.read_bytes() == again.read_bytes()
