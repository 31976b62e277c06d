"""How ranks divide a machine's memory, CPUs and GPUs, and what the plan counts for them."""

import json
import os
import shutil

import pytest
from ebb_binary import BINARY, TINY_MODEL, column, needs_gpu, on_devices, run, tiny_job
from rank_processes import finish, start, world_of

MIB = 2**20
BERT = {
    "model_type": "bert",
    "architectures": ["BertForSequenceClassification"],
    "id2label": {"0": "score"},
    "vocab_size": 320,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}


def plan_of(job, *more):
    return json.loads(run("plan", *job[1:], *more, "--json").stdout)


def model_with(folder, **changes):
    """A copy of the tiny Llama with another config."""
    shutil.copytree(TINY_MODEL, folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


def test_ranks_divide_the_host_budget_without_local_world_size(tmp_path):
    job = tiny_job(tmp_path, "memory.offload=all", "memory.device_budget=1GiB", name="sft")
    of_one_rank = plan_of(job, "--nproc", 2)["host_bytes"]
    budget, world = f"memory.host_budget={of_one_rank * 3 // 2}", world_of(2)
    ranks = [start(BINARY, *job, budget, RANK=rank, **world) for rank in "01"]
    logs = [each.communicate(timeout=120)[1] for each in ranks]
    assert [each.returncode for each in ranks] == [2, 2]
    assert "this machine's ranks need" in logs[0]


@on_devices
def test_ranks_report_what_they_share(tmp_path, device):
    # Each rank sees one GPU, the same one, and the launcher says nothing about local ranks.
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    world = world_of(2) | {"CUDA_VISIBLE_DEVICES": gpu, "EBB_LOG": "debug"}
    job = tiny_job(tmp_path, f"device={device}", "train.steps=1", name="sft")
    log = finish([start(BINARY, *job, RANK=rank, **world) for rank in "01"])[0]
    assert f"ranks on this machine: 2; on this GPU: {2 if device == 'cuda' else 1}" in log


@needs_gpu
@pytest.mark.parametrize(
    ("variables", "segments"),
    [
        ({}, "on"),
        ({"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:False"}, "off"),
        ({"PYTORCH_ALLOC_CONF": "expandable_segments:False"}, "off"),
        ({"PYTORCH_CUDA_ALLOC_CONF": "garbage_collection_threshold:0.9"}, "on"),
    ],
)
def test_the_users_allocator_settings_are_honoured(tmp_path, variables, segments):
    others = {name: value for name, value in os.environ.items() if "ALLOC_CONF" not in name}
    job = tiny_job(tmp_path, "device=cuda", "train.steps=1", name="sft")
    log = run(*job, env=others | variables | {"EBB_LOG": "debug"}).stderr
    assert f"expandable segments are {segments}" in log


def test_stages_may_place_an_encoder_differently(tmp_path):
    policy = model_with(tmp_path / "policy", num_hidden_layers=3)
    reward = model_with(tmp_path / "reward")
    (reward / "config.json").write_text(json.dumps(BERT))

    def job(name, *more):
        return tiny_job(
            tmp_path / name,
            f"models.policy.path={policy}",
            f"rewards=[{{model: {reward}, init: random}}]",
            "rollout={prompts_per_step: 4, cache_tokens: 96}",
            "train={steps: 2, microbatch_tokens: 64, recompute: none}",
            "parallel={pipeline: 2, timeout_seconds: 60}",
            *more,
            name="grpo",
        )

    # The last stage has fewer layers. This budget holds all its state, but not the first stage's.
    resident = job("resident", "memory={offload: none, device_budget: 1GiB}")
    last_stage_bytes = plan_of(resident)["stages"][1]["device_peak_bytes"]
    tight = job("tight", f"memory.device_budget={last_stage_bytes}")
    first, last = plan_of(tight)["stages"]
    weights = {phase["name"]: phase["device"]["weights"] for phase in first["phases"]}
    assert weights["reward"] > weights["policy_update"]
    assert last["host_bytes"] == 0

    for each in (resident, tight):
        run(*each, "--nproc", 2)
    for name in ("policy/model.safetensors", "samples.jsonl"):
        assert (tmp_path / "tight" / name).read_bytes() == (
            tmp_path / "resident" / name
        ).read_bytes()
    host_bytes = column(tmp_path / "tight", "memory/host_bytes")[-1]
    assert host_bytes == pytest.approx(first["host_bytes"], rel=0.05)


@pytest.mark.parametrize(
    ("name", "layout", "tied", "communicators"),
    [
        ("sft", "data: 1", False, []),
        ("sft", "data: 2, tensor: 2", False, ["world", "data", "tensor"]),
        ("sft", "tensor: 4", False, ["world", "tensor", "the copies of a KV head"]),
        ("sft", "pipeline: 2", False, ["world", "pipeline"]),
        ("sft", "pipeline: 2", True, ["world", "pipeline", "the tied embeddings"]),
        ("moe", "data: 4, expert: 2", False, ["world", "expert", "the replicas of an expert"]),
    ],
)
def test_the_plan_counts_every_communicator(tmp_path, name, layout, tied, communicators):
    job = tiny_job(tmp_path, "device=cuda", f"parallel={{{layout}}}", name=name)
    if tied:
        job.append(f"models.policy.path={model_with(tmp_path / 'tied', tie_word_embeddings=True)}")
    runtime = plan_of(job)["phases"][0]["device"]["runtime"]
    assert runtime == (800 + 1024 * len(communicators)) * MIB
