"""Nothing of value in a run's folder is lost, and nothing without value blocks a job."""

import json
import os
import shutil
import subprocess

import pytest
from ebb_binary import TINY_JOB, column, run, tiny_job
from running_jobs import program_reward

VALIDATED = f"data.validation={TINY_JOB.with_name('conversations.jsonl')}"


def sft(folder, *overrides):
    return tiny_job(folder, VALIDATED, *overrides, name="sft")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def last_loss(folder):
    return json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])["val/loss"]


def test_a_run_that_died_in_step_1_does_not_own_its_folder(tmp_path):
    (tmp_path / "fail").write_text("*")
    run(*tiny_job(tmp_path / "run", program_reward(tmp_path)), status=1)
    run(*sft(tmp_path / "run"))
    assert column(tmp_path / "run", "step") == [1, 2, 3]


def test_more_steps_do_not_wipe_a_run_without_checkpoints(tmp_path):
    run(*sft(tmp_path / "run", "checkpoint.final=false"))
    before = contents(tmp_path / "run")
    log = run(*sft(tmp_path / "run", "train.steps=5"), status=2).stderr
    assert contents(tmp_path / "run") == before
    start = log.split()[-1]
    assert start == f"models.policy.path={tmp_path}/run/policy"
    run(*sft(tmp_path / "next", start, "models.policy.init=pretrained"))


@pytest.mark.parametrize("steps", [2, 5])
def test_a_copy_without_the_hidden_files_is_not_wiped(tmp_path, steps):
    run(*sft(tmp_path / "run", "checkpoint.final=false"))
    copy = shutil.copytree(tmp_path / "run", tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    before = contents(copy)
    assert "step 3" in run(*sft(copy, f"train.steps={steps}"), status=2).stderr
    assert before.items() <= contents(copy).items()


def test_an_extended_run_whose_checkpoints_were_deleted_keeps_its_export(tmp_path):
    job = tiny_job(tmp_path / "run", program_reward(tmp_path))
    run(*job)
    (tmp_path / "fail").write_text("*")
    run(*job, "train.steps=5", status=1)
    shutil.rmtree(tmp_path / "run/checkpoints")
    before = contents(tmp_path / "run")
    assert "finished at step 3" in run(*job, "train.steps=5", status=2).stderr
    assert contents(tmp_path / "run") == before


@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
def test_a_file_system_without_locks_is_warned_of(tmp_path):
    source = "#include <errno.h>\nint flock(int file, int how) { errno = ENOSYS; return -1; }"
    library = tmp_path / "no_locks.so"
    build = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
    subprocess.run(build, input=source, text=True, check=True)
    env = os.environ | {"LD_PRELOAD": str(library), "ASAN_OPTIONS": "verify_asan_link_order=0"}
    assert "has no working locks" in run(*sft(tmp_path / "run"), env=env).stderr
    assert "resuming after step 3" in run(*sft(tmp_path / "run", "train.steps=4"), env=env).stderr


def test_checkpoints_are_used_without_job_yaml(tmp_path):
    run(*sft(tmp_path))
    for name in ("job.yaml", ".lock"):
        (tmp_path / name).unlink()
    assert "holds another job" in run(*sft(tmp_path, "seed=1"), status=2).stderr
    assert json.loads(run("eval", tmp_path).stdout)["loss"] == last_loss(tmp_path)
    run("report", tmp_path, "--output", tmp_path / "report.html")
    assert "resuming after step 3" in run(*sft(tmp_path, "train.steps=4")).stderr


def test_blank_and_damaged_lines_lose_nothing_after_them(tmp_path):
    job = tiny_job(tmp_path, "rollout.prompts_per_step=1")
    run(*job)
    kept = {}
    for name in ("metrics.jsonl", "samples.jsonl"):
        first, *rest = (tmp_path / name).read_bytes().splitlines()
        kept[name] = b"\n".join([b"", first, b"", b'{"step":99,"re\0\xff', b"notes", *rest])
    (tmp_path / "metrics.jsonl").write_bytes(kept["metrics.jsonl"])
    (tmp_path / "samples.jsonl").write_bytes(
        kept["samples.jsonl"] + b'\n{"step":4,"a":1}\n{"step":1'
    )
    run(*job, "train.steps=4")
    for name, added in (("metrics.jsonl", 1), ("samples.jsonl", 4)):
        before, after = (tmp_path / name).read_bytes().split(kept[name] + b"\n")
        assert before == b""
        assert [json.loads(line)["step"] for line in after.splitlines()] == [4] * added


@pytest.mark.parametrize(("lora", "ranks"), [(0, 1), (2, 2)])
def test_eval_takes_a_checkpoint_that_is_newer_than_the_export(tmp_path, lora, ranks):
    folder, scratch = tmp_path / "run", tmp_path / "scratch"
    scratch.mkdir()
    job = sft(folder, f"models.policy.lora.rank={lora}")
    run(*job)
    old = last_loss(folder)
    run(*job, "train={steps: 6, export: false}")
    assert last_loss(folder) < old - 0.01

    def loss_of(*arguments):
        options = {"env": os.environ | {"TMPDIR": str(scratch)}}
        return json.loads(run("eval", *arguments, "--nproc", ranks, **options).stdout)["loss"]

    assert loss_of(folder) == pytest.approx(last_loss(folder), abs=1e-4)
    assert loss_of(folder / "checkpoints/step-3") == pytest.approx(old, abs=1e-4)
    assert not list(scratch.glob("ebb-*"))


def test_eval_and_export_take_an_export_that_is_newer_than_the_checkpoints(tmp_path):
    folder = tmp_path / "run"
    run(*sft(folder, "checkpoint={every: 2, final: false}"))
    assert json.loads(run("eval", folder).stdout)["loss"] == last_loss(folder)
    run("export", folder, tmp_path / "out")
    weights = [each / "model.safetensors" for each in (folder / "policy", tmp_path / "out")]
    assert weights[0].read_bytes() == weights[1].read_bytes()

    for name in ("policy", "checkpoints"):
        shutil.rmtree(folder / name)
    assert "neither a checkpoint nor an exported policy" in run("eval", folder, status=2).stderr
