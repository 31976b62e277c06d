"""A job gives the same result however its ranks are started, and ends when one of them does."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from ebb_binary import BINARY, ROOT, column, needs_gpu, run, tiny_job
from rank_processes import finish, long_job, start
from safetensors.torch import load_file

JOB = ["rollout.prompts_per_step=5", "train.precision=fp32", "models.policy.optimizer.lr=1e-3"]


def weights(folder):
    return torch.cat(
        [each.flatten() for each in load_file(folder / "policy/model.safetensors").values()]
    )


def agreement_on(device, folder, name="ppo"):
    """A check against a run on one rank."""
    run(
        *tiny_job(
            folder / "start", f"device={device}", *JOB, "models.policy.optimizer.lr=0", name=name
        )
    )
    run(*tiny_job(folder / "truth", f"device={device}", *JOB, name=name))
    truth = folder / "truth"

    def check(other):
        assert column(other, "response_ids", "samples.jsonl") == column(
            truth, "response_ids", "samples.jsonl"
        )
        assert column(other, "policy/grad_norm") == pytest.approx(
            column(truth, "policy/grad_norm"), rel=1e-3
        )
        assert (weights(other) - weights(truth)).norm() < 0.01 * (
            weights(truth) - weights(folder / "start")
        ).norm()

    return check


@pytest.fixture(scope="module")
def assert_agrees(tmp_path_factory):
    return agreement_on("cpu", tmp_path_factory.mktemp("cpu"))


@pytest.fixture(scope="module")
def assert_agrees_on_gpu(tmp_path_factory):
    return agreement_on("cuda", tmp_path_factory.mktemp("cuda"))


def test_nproc(tmp_path, assert_agrees):
    log = run(*tiny_job(tmp_path, *JOB, "memory.offload=all"), "--nproc", 3).stderr
    assert "3 x CPU" in log
    assert log.count("step 1/3") == 1
    assert_agrees(tmp_path)


@needs_gpu
@pytest.mark.parametrize("sharding", ["none", "optimizer"])
@pytest.mark.parametrize("backend", ["v1", "v2", "v3", "v4"])
def test_two_nccl_ranks(tmp_path, assert_agrees_on_gpu, backend, sharding):
    memory = f"memory={{backend: {backend}, offload: all}}"
    run(
        *tiny_job(tmp_path, "device=cuda", *JOB, memory, f"parallel.sharding={sharding}"),
        "--nproc",
        2,
    )
    assert_agrees_on_gpu(tmp_path)


@needs_gpu
@pytest.mark.parametrize("backend", ["v1", "v2", "v3", "v4"])
def test_offloading_changes_no_bit_on_two_nccl_ranks(tmp_path, backend):
    for offload in ("none", "all"):
        memory = f"memory={{backend: {backend}, offload: {offload}}}"
        run(
            *tiny_job(tmp_path / offload, "device=cuda", "train.precision=bf16", memory),
            "--nproc",
            2,
        )
    assert torch.equal(weights(tmp_path / "none"), weights(tmp_path / "all"))


@needs_gpu
@pytest.mark.parametrize(
    "layout", ["tensor=2", "pipeline=2", "sharding=full", "expert=2", "expert=2,sharding=full"]
)
def test_two_nccl_ranks_divide_the_model(tmp_path, layout):
    name = "moe" if "expert" in layout else "ppo"
    settings = [f"parallel.{each}" for each in layout.split(",")]
    job = ("device=cuda", *JOB, *settings, "train.microbatch_tokens=250")
    run(*tiny_job(tmp_path / "fp32", *job, name=name), "--nproc", 2)
    agreement_on("cuda", tmp_path, name)(tmp_path / "fp32")
    for offload in ("none", "all"):
        settings = (
            "train.precision=bf16",
            "rollout={top_p: 0.9, max_new_tokens: 3}",
            f"memory.offload={offload}",
            "train.steps=2",
        )
        run(*tiny_job(tmp_path / offload, *job, *settings, name=name), "--nproc", 2)
    assert torch.equal(weights(tmp_path / "none"), weights(tmp_path / "all"))
    assert max(column(tmp_path / "all", "rollout/logprob_gap")) < 0.02


def test_torchrun(tmp_path, assert_agrees):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    assert "2 x CPU" in run(*tiny_job(tmp_path, *JOB), program=[*torchrun, *meeting, BINARY]).stderr
    assert_agrees(tmp_path)


@pytest.mark.skipif(not shutil.which("mpirun"), reason="no mpirun")
def test_mpirun(tmp_path, assert_agrees):
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2, BINARY]
    assert "2 x CPU" in run(*tiny_job(tmp_path, *JOB), program=mpirun).stderr
    assert_agrees(tmp_path)


def test_the_variables_of_srun(tmp_path, assert_agrees):
    job = {
        "SLURM_JOB_ID": str(os.getpid()),
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_STEP_TASKS_PER_NODE": "2",
    }
    logs = finish(
        [
            start(BINARY, *tiny_job(tmp_path, *JOB), SLURM_PROCID=rank, SLURM_LOCALID=rank, **job)
            for rank in "01"
        ]
    )
    assert "2 x CPU" in logs[0]
    assert_agrees(tmp_path)


@pytest.fixture
def two_hosts():
    """Network namespaces that are joined to each other, and to nothing else."""
    names = [f"ebb{os.getpid()}{side}" for side in "ab"]
    if not shutil.which("ip"):
        pytest.skip("network namespaces need iproute2")
    try:
        # In a chroot, one can be made and yet not be entered.
        for probe in (["add", names[0]], ["exec", names[0], "true"]):
            if subprocess.run(["ip", "netns", *probe], check=False).returncode:
                pytest.skip("network namespaces need root, and no chroot")
        run("netns", "add", names[1], program=["ip"])
        run(
            *f"-n {names[0]} link add wire type veth peer name wire netns {names[1]}".split(),
            program=["ip"],
        )
        for number, name in enumerate(names, 1):
            for command in (
                f"addr add 192.0.2.{number}/24 dev wire",
                "link set wire up",
                "link set lo up",
            ):
                run("-n", name, *command.split(), program=["ip"])
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def test_two_hosts(tmp_path, assert_agrees, two_hosts):
    job = {"WORLD_SIZE": "2", "MASTER_ADDR": "192.0.2.1", "OMP_NUM_THREADS": "1"}
    logs = finish(
        [
            start(
                "ip",
                "netns",
                "exec",
                host,
                BINARY,
                *tiny_job(tmp_path / str(rank), *JOB, "checkpoint.final=false"),
                RANK=str(rank),
                **job,
            )
            for rank, host in enumerate(two_hosts)
        ]
    )
    assert "2 x CPU" in logs[0]
    assert "step" not in logs[1]
    assert not (tmp_path / "1").exists()
    assert_agrees(tmp_path / "0")


def test_nproc_listens_on_loopback_only(tmp_path):
    with long_job(tmp_path) as (_, ranks):
        own = {
            os.readlink(file)
            for rank in ranks
            for file in Path(f"/proc/{rank}/fd").iterdir()
            if file.is_socket()
        }
        rows = [
            line.split()
            for table in ("tcp", "tcp6")
            for line in Path(f"/proc/net/{table}").read_text().splitlines()[1:]
        ]
        listening = {
            row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own
        }
    assert listening == {"0100007F"}


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize(
    ("fault", "message"),
    [(signal.SIGKILL, "was ended by a signal"), (signal.SIGSTOP, "has stopped answering")],
)
def test_a_dead_or_stuck_rank_ends_the_job(tmp_path, rank, fault, message):
    with long_job(tmp_path, "parallel.timeout_seconds=6") as (launcher, ranks):
        os.kill(ranks[rank], fault)
        assert f"rank {rank} {message}" in launcher.communicate(timeout=120)[1]
        assert launcher.returncode == 1
    assert not any(Path(f"/proc/{rank}").exists() for rank in ranks)


def test_survivors_name_a_dead_rank_under_any_launcher(tmp_path):
    world = {
        "WORLD_SIZE": "3",
        "LOCAL_WORLD_SIZE": "3",
        "MASTER_PORT": str(30000 + os.getpid() % 2000),
    }
    job = tiny_job(tmp_path, "train.steps=100000")
    ranks = [start(BINARY, *job, RANK=rank, **world) for rank in "012"]
    assert any("step 1/" in line for line in ranks[0].stderr)
    ranks[2].kill()
    logs = [each.communicate(timeout=120)[1] for each in ranks]
    assert [each.returncode for each in ranks] == [1, 1, -signal.SIGKILL]
    assert "rank 2 has stopped answering" in logs[0] + logs[1]


def test_an_error_is_shown_with_its_rank(tmp_path):
    job = {
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
        "MASTER_PORT": str(20000 + os.getpid() % 10000),
    }
    first = start(BINARY, *tiny_job(tmp_path), RANK="0", **job)
    second = start(BINARY, *tiny_job(tmp_path, "data.train=absent.jsonl"), RANK="1", **job)
    assert "[rank 1] command line: data.train: cannot read" in second.communicate(timeout=120)[1]
    first.communicate(timeout=120)
    assert (first.returncode, second.returncode) == (1, 2)


def test_an_outsiders_backend_is_chosen_by_its_job(tmp_path, assert_agrees):
    arguments = tiny_job(tmp_path, *JOB)
    arguments[1] = ROOT / "examples/custom_backend/job.yaml"
    assert "unknown memory backend 'v5'" in run(*arguments, status=2).stderr
    run(*arguments, "--nproc", 2, program=[BINARY.with_name("ebb_custom_backend")])
    assert_agrees(tmp_path)


def test_a_backend_that_cannot_hold_frozen_experts_apart_is_refused(tmp_path):
    settings = ("memory={backend: v5, offload: all}", "parallel.expert=2")
    lora = ("models.policy.lora.rank=2", "models.critic.lora.rank=2")
    job = tiny_job(tmp_path, *settings, *lora, name="moe")
    result = run(*job, "--nproc", 2, program=[BINARY.with_name("ebb_custom_backend")], status=2)
    assert "memory.backend: v5 cannot hold experts apart" in result.stderr
