"""Matmuls, frozen weights and the KV cache in FP8, against transformers with the same roundings."""

import copy
import json

import pytest
import torch
from ebb_binary import ROOT, answers, as_overrides, column, json_lines, on_devices, run
from grpo_jobs import GrpoJob, responses
from peft import PeftModel
from plain_training import OPTIMIZER, flat
from random_models import save_random_model
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer
from transformers.integrations.sdpa_attention import sdpa_attention_forward

MATMULS = {"train.matmul_precision": "fp8"}
CACHE = {"rollout.cache_precision": "fp8"}
LORA = {"models.policy.lora": {"rank": 8, "alpha": 32}, "models.policy.weight_precision": "fp8"}


def rounded(rows):
    """Each row in E4M3, at the least power of two that fits it."""
    scales = (
        (rows.abs().amax(-1, True).double() / 448).log2().ceil().exp2().clamp(min=1e-18).float()
    )
    return (rows / scales).to(torch.float8_e4m3fn).float() * scales


def straight_through(rows):
    return rows + (rounded(rows.detach()) - rows.detach())


def in_fp8(model):
    """A copy whose blocks round the operands of their matmuls, and the gradients of the results."""
    model = copy.deepcopy(model)
    for layer in model.model.layers.modules():
        if not isinstance(layer, torch.nn.Linear):
            continue

        def forward(x, layer=layer):
            product = straight_through(x) @ straight_through(layer.weight).T
            if product.requires_grad:
                product.register_hook(rounded)
            return product if layer.bias is None else product + layer.bias

        layer.forward = forward
    return model


def attend_to_rounded(module, queries, keys, values, mask, **options):
    both = (straight_through(each) for each in (keys, values))
    return sdpa_attention_forward(module, queries, *both, mask, **options)


AttentionInterface.register("rounded", attend_to_rounded)


def logprobs_of(model, ids, vocabulary=None):
    logits = model(torch.tensor([ids])).logits[0, :-1, :vocabulary]
    return logits.log_softmax(-1)[range(len(ids) - 1), ids[1:]]


def after_one_update(model, folder):
    """The weights after GRPO's first update on the run's samples, when the KL term is flat."""
    samples = json_lines((folder / "samples.jsonl").read_text())
    vocabulary = len(AutoTokenizer.from_pretrained(folder / "policy"))
    rewards = torch.tensor([float(sample["reward"]) for sample in samples])
    for sample, reward in zip(samples, rewards, strict=True):
        response = sample["response_ids"]
        logprobs = logprobs_of(model, sample["prompt_ids"] + response, vocabulary)
        advantage = (reward - rewards.mean()) / (rewards.std() + 1e-6)
        (-advantage * logprobs[-len(response) :].mean() / len(samples)).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), OPTIMIZER["max_grad_norm"])
    torch.optim.Adam(model.parameters(), lr=0.03, eps=0.01).step()
    return flat(model)


@pytest.mark.parametrize("family", ["llama", "qwen3", "phi3"])
def test_scores_are_those_of_transformers_with_rounded_operands(tmp_path, family):
    model = save_random_model(tmp_path, family)
    ids = list(range(3, 40, 3))
    scored = torch.tensor(
        answers("score", tmp_path, [{"ids": ids}], "--precision", "fp8")[0]["logprobs"]
    )
    with torch.no_grad():
        assert (scored - logprobs_of(in_fp8(model), ids)).abs().median() < 1e-4
        assert (scored - logprobs_of(model, ids)).abs().median() > 1e-2


@pytest.mark.parametrize(
    ("family", "settings"),
    [("llama", MATMULS), ("qwen3_5_text", MATMULS), ("llama", CACHE)],
    ids=["matmuls", "delta_net", "cache"],
)
def test_an_update_is_that_of_transformers_with_the_same_roundings(tmp_path, family, settings):
    # A prompt that is shared has one gradient for all its samples, which rounds differently.
    alone = {"train.steps": 1, "rollout.prompts_per_step": 1, "train.microbatch_tokens": 1}
    job = GrpoJob(tmp_path, family, settings | alone)
    folder = job.train("run")
    simulated = in_fp8(job.model) if settings == MATMULS else copy.deepcopy(job.model)
    if settings == CACHE:
        simulated.set_attn_implementation("rounded")
    exported = flat(AutoModelForCausalLM.from_pretrained(folder / "policy"))
    moved = (exported - flat(job.model)).norm()
    assert (exported - after_one_update(simulated, folder)).norm() < 0.01 * moved
    assert (exported - after_one_update(job.model, folder)).norm() > 0.05 * moved


@on_devices
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen3_moe", MATMULS | CACHE),
        ("qwen2", LORA),
        ("qwen3_moe", LORA | {"train.recompute": "none"}),
    ],
    ids=["trained", "lora", "lora_with_experts"],
)
def test_offloading_and_a_resume_change_no_bit(tmp_path, family, settings, device):
    sizes = {"head_dim": 64, "moe_intermediate_size": 32}
    job = GrpoJob(
        tmp_path, family, settings | {"device": device, "train.precision": "bf16"}, **sizes
    )
    job.assert_offloading_and_a_resume_change_no_bit()


@pytest.mark.parametrize("family", ["qwen2_moe", "gpt_oss", "gpt2"])
def test_the_gradient_is_near_that_in_fp32(tmp_path, family):
    job = GrpoJob(tmp_path, family, {})
    text = tmp_path / "text.jsonl"
    text.write_text('{"text": "The tide goes out twice a day, and the boats lie on the sand."}\n')
    job.settings = {
        "algorithm.name": "sft",
        "rewards": None,
        "data.train": str(text),
        "train.steps": 1,
    }
    job.settings |= {"algorithm.kl_coef": None, "train.examples_per_step": 1}
    plain, fp8 = (
        flat(AutoModelForCausalLM.from_pretrained(job.train(name, settings) / "policy"))
        for name, settings in (("plain", {}), ("fp8", MATMULS))
    )
    assert 0.01 < (fp8 - plain).norm() / (plain - flat(job.model)).norm() < 0.5


@pytest.mark.parametrize(
    ("settings", "layout"),
    [
        (MATMULS, {"parallel.tensor": 2}),
        (MATMULS, {"parallel.pipeline": 2}),
        (LORA, {"parallel.sharding": "full"}),
        (LORA, {"parallel.sharding": "optimizer"}),
    ],
    ids=["tensor", "pipeline", "sharded", "replicated"],
)
def test_a_layout_samples_as_one_rank_does(tmp_path, settings, layout):
    job = GrpoJob(tmp_path, "qwen2", settings | {"train.steps": 1, "rollout.max_new_tokens": 3})
    one, two = job.train("one"), job.train("two", layout, ranks=2)
    assert responses(two) == responses(one)
    assert column(two, "policy/grad_norm") == pytest.approx(
        column(one, "policy/grad_norm"), rel=0.05
    )


def test_a_lora_base_is_exported_as_it_was_before_it_was_quantized(tmp_path):
    job = GrpoJob(tmp_path, "qwen2", LORA)
    folder = job.train("run")
    run("export", folder / "checkpoints/step-2", tmp_path / "again")
    start = flat(job.model)
    merged = flat(PeftModel.from_pretrained(job.model, folder / "adapter").merge_and_unload())
    for export in (folder / "policy", tmp_path / "again"):
        exported = flat(AutoModelForCausalLM.from_pretrained(export))
        assert (exported - merged).norm() < 1e-3 * (merged - start).norm()


def test_an_adapter_stays_apart_from_a_base_in_fp8(tmp_path):
    job = GrpoJob(tmp_path, "qwen2", LORA | {"train.exact_rollout": True})
    text = tmp_path / "text.jsonl"
    text.write_text('{"text": "The tide goes out twice a day, and the boats lie on the sand."}\n')
    tuning = {
        "algorithm": {"name": "sft", "kl_coef": None},
        "rewards": None,
        "train.exact_rollout": False,
    }
    tuned = job.train("tuned", tuning | {"data": {"train": str(text), "validation": str(text)}})
    loss = json_lines((tuned / "metrics.jsonl").read_text())[-1]["val/loss"]
    for weights in (tuned, tuned / "checkpoints/step-2"):
        assert json.loads(run("eval", weights).stdout)["loss"] == pytest.approx(loss, rel=1e-6)
    # A job without LoRA evaluates the same model.
    without_lora = ["models.policy.lora=null", "--model", tuned]
    assert json.loads(run("eval", tuned, *without_lora).stdout)["loss"] == pytest.approx(loss, 1e-6)

    ids = list(range(3, 40, 3))
    scored = answers("score", tuned / "adapter", [{"ids": ids}], "--precision", "fp8")[0]
    truth = logprobs_of(PeftModel.from_pretrained(in_fp8(job.model), tuned / "adapter"), ids)
    assert (torch.tensor(scored["logprobs"]) - truth).abs().median() < 1e-4

    continued = job.train("continued", {"models.policy.path": str(tuned), "train.steps": 1})
    assert column(continued, "kl") == [0]


def test_a_reward_models_adapter_stays_apart_too(tmp_path):
    pairs = str(ROOT / "configs/tiny/pairs.jsonl")
    tuning = {
        "algorithm": {"name": "reward_model", "kl_coef": None},
        "rewards": None,
        "data": {"train": pairs, "validation": pairs},
    }
    tuned = GrpoJob(tmp_path, "qwen2", LORA | tuning).train("tuned")
    loss = json_lines((tuned / "metrics.jsonl").read_text())[-1]["val/loss"]
    assert json.loads(run("eval", tuned).stdout)["loss"] == pytest.approx(loss, rel=1e-6)


def test_a_reward_model_stays_as_it_is_unless_its_own_setting_says_otherwise(tmp_path):
    judge = save_random_model(tmp_path / "judge", "qwen3", labels=1)
    reward = {"model": str(tmp_path / "judge"), "input": "ids", "output": "logit"}
    job = GrpoJob(tmp_path, "qwen2", MATMULS | {"train.steps": 1})
    for precision, truth in (("auto", judge), ("fp8", in_fp8(judge))):
        folder = job.train(precision, {"rewards": [reward | {"weight_precision": precision}]})
        errors = [
            sample["reward"]
            - truth(torch.tensor([sample["prompt_ids"] + sample["response_ids"]])).logits.item()
            for sample in json_lines((folder / "samples.jsonl").read_text())
        ]
        assert torch.tensor(errors).abs().median() < 1e-3


def test_the_plan_counts_one_byte_for_each_weight_and_cached_value():
    def rollout_bytes(*overrides):
        job = ROOT / "configs/bench/lora-7b.yaml"
        plan = run("plan", job, "rollout.cache_tokens=65536", *overrides, "--json").stdout
        return json.loads(plan)["phases"][0]["device"]

    usual = rollout_bytes("memory.device_budget=78GiB")
    small = rollout_bytes(*as_overrides(CACHE | {"models.policy.weight_precision": "fp8"}))
    # Qwen2.5-7B has 6.53 billion parameters beside its embeddings.
    assert usual["weights"] - small["weights"] == pytest.approx(6.53e9, rel=0.02)
    assert small["kv_cache"] / usual["kv_cache"] == pytest.approx((128 + 4) / 256, rel=0.01)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"models.policy.weight_precision": "fp8"}, ["models.policy.weight_precision", "frozen"]),
        (
            MATMULS | {"device": "cuda"},
            ["train.matmul_precision", "multiples of 16", "experts.down"],
        ),
        (
            MATMULS | {"device": "cuda", "train.precision": "fp32"},
            ["train.matmul_precision", "bf16"],
        ),
        (CACHE | {"device": "cuda"}, ["rollout.cache_precision", "head size"]),
        (
            {"models.policy.lora.rank": 8, "models.reference.weight_precision": "fp8"},
            ["models.reference.weight_precision", "models.policy.weight_precision"],
        ),
    ],
)
def test_what_fp8_cannot_cover_is_refused_by_name(tmp_path, settings, words):
    message = GrpoJob(tmp_path, "qwen3_moe", {}).refusal(settings)
    assert all(word in message for word in words), message
