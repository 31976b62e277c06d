"""With train.exact_rollout, sampling and training give a token the same log-probability."""

import pytest
from ebb_binary import as_overrides, column, json_lines, on_devices, run, tiny_job
from episode_jobs import RAGGED, episode_job, game, records
from grpo_jobs import GrpoJob, responses
from random_models import DECODERS

EXACT = {"train.exact_rollout": True}
FP8 = {"train.matmul_precision": "fp8", "rollout.cache_precision": "fp8"}
COVERED = [name for name in DECODERS if "qwen3_5" not in name and name not in ("gemma3", "llama3")]
# The cache holds one sequence and a part of another, so rows are preempted and prefilled again.
CRAMPED = {"rollout.max_rows": 2, "rollout.cache_tokens": 80, "train.microbatch_tokens": 60}
# The GPU's FP8 kernels take these sizes.
WIDE = {"head_dim": 64, "moe_intermediate_size": 32}


def precision_on(device):
    """fp32 shows a difference in the last bit, which rounding to bf16 would nearly always hide."""
    return {"device": device, "train.precision": "bf16" if device == "cuda" else "fp32"}


@on_devices
@pytest.mark.parametrize("family", COVERED)
def test_the_gap_is_zero_and_the_batch_changes_no_sample(tmp_path, family, device):
    job = GrpoJob(tmp_path, family, EXACT | precision_on(device))
    roomy = job.train("roomy")
    cramped = job.train("cramped", CRAMPED | {"train.steps": 1, "train.recompute": "full"})
    assert column(roomy, "rollout/logprob_gap") == [0, 0]
    assert column(cramped, "rollout/logprob_gap") == [0]
    assert responses(cramped) == responses(roomy)[:6]
    assert column(cramped, "kl") == [0]
    assert column(roomy, "kl")[1] > 0


@pytest.mark.parametrize("family", ["qwen2", "gpt_oss", "glm4_moe", "olmo3"])
def test_it_trains_as_the_usual_kernels_do(tmp_path, family):
    job = GrpoJob(tmp_path, family, {"train.epochs": 2})
    usual, exact = job.train("usual"), job.train("exact", EXACT)
    assert responses(exact) == responses(usual)
    for metric in ("policy/grad_norm", "policy/clip_fraction"):
        assert column(exact, metric) == pytest.approx(column(usual, metric), rel=1e-3)


@on_devices
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen2", FP8 | {"rollout.top_p": 0.9, "rollout.temperature": 0.7}),
        ("qwen3_moe", FP8 | {"train.precision": "bf16"}),
        ("qwen3", {"models.policy.lora.rank": 4, "models.policy.weight_precision": "fp8"}),
        ("gpt_oss", {"models.policy.lora": {"rank": 8, "targets": ["experts.down_proj"]}}),
    ],
    ids=["fp8", "fp8_experts", "lora_on_fp8", "lora_on_experts"],
)
def test_it_holds_in_every_precision_and_through_a_resume(tmp_path, family, settings, device):
    job = GrpoJob(tmp_path, family, EXACT | precision_on(device) | settings, **WIDE)
    plain = job.assert_offloading_and_a_resume_change_no_bit()
    assert column(plain, "rollout/logprob_gap") == [0, 0]
    assert responses(job.train("cramped", CRAMPED | {"train.steps": 1})) == responses(plain)[:6]


@on_devices
def test_it_holds_for_a_vocabulary_of_any_size(tmp_path, device):
    job = GrpoJob(tmp_path, "qwen2", EXACT | precision_on(device), vocab_size=259)
    assert column(job.train("run"), "rollout/logprob_gap") == [0, 0]


def test_it_holds_for_per_layer_embeddings_in_bf16(tmp_path):
    job = GrpoJob(tmp_path, "gemma4", EXACT | {"train.precision": "bf16"})
    assert column(job.train("run"), "rollout/logprob_gap") == [0, 0]


@pytest.mark.parametrize(("head_size", "warns"), [(80, True), (96, False)])
def test_a_head_size_without_a_fast_kernel_gives_a_warning(tmp_path, head_size, warns):
    job = GrpoJob(tmp_path, "qwen3", EXACT | {"device": "cuda"}, head_dim=head_size)
    assert ("very slow" in run(*job.command("plan", "plan", {})).stderr) == warns


def test_it_holds_across_sharded_and_expert_ranks(tmp_path):
    job = GrpoJob(tmp_path, "qwen3_moe", EXACT | FP8)
    folder = job.train("run", {"parallel.expert": 2, "parallel.sharding": "full"}, ranks=2)
    assert column(folder, "rollout/logprob_gap") == [0, 0]


@on_devices
def test_it_holds_across_turns(tmp_path, device):
    settings = as_overrides(EXACT | precision_on(device))
    run(
        *episode_job(
            tmp_path / "run", game(tmp_path), *records(tmp_path, {}, {}), RAGGED, *settings
        )
    )
    assert min(column(tmp_path / "run", "episodes/turns")) > 1
    assert column(tmp_path / "run", "rollout/logprob_gap") == [0, 0, 0]


@pytest.mark.parametrize("name", ["ppo", "gspo", "distill"])
def test_several_updates_need_no_pass_for_old_log_probabilities(tmp_path, name):
    command = tiny_job(tmp_path, "train.epochs=2", "train.minibatch_samples=4", name=name)
    assert "old_logprobs" in run("plan", *command[1:], "--json").stdout
    run(*command, *as_overrides(EXACT))
    metrics = json_lines((tmp_path / "metrics.jsonl").read_text())
    assert not any("time/old_logprobs" in step for step in metrics)
    assert metrics[-1]["rollout/logprob_gap"] == 0


@pytest.mark.parametrize(
    ("family", "settings", "cause"),
    [
        ("qwen3_5_text", {}, "Gated DeltaNet"),
        ("qwen2", {"parallel.tensor": 2}, "parallel.tensor"),
        ("qwen2", {"parallel.pipeline": 2}, "parallel.pipeline"),
        ("qwen2", {"rollout.partial": True}, "rollout.partial"),
        ("qwen3_moe", {"rollout.routing_replay": True}, "rollout.routing_replay"),
        ("qwen2", {"device": "cuda", "train.precision": "fp16"}, "bf16"),
        ("qwen2", {"algorithm": {"name": "sft"}, "rewards": None}, "samples nothing"),
    ],
)
def test_what_it_cannot_cover_is_refused_by_name(tmp_path, family, settings, cause):
    message = GrpoJob(tmp_path, family, EXACT).refusal(settings)
    assert "train.exact_rollout" in message
    assert cause in message
