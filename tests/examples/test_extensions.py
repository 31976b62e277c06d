"""The examples that add an algorithm, a reward and a model family, against PyTorch."""

import json

import pytest
import torch
from ebb_binary import BINARY, ROOT, as_overrides, column, json_lines, run
from plain_training import OPTIMIZER, Trained, flat
from random_models import ARCHITECTURES, LLAMA3_ROTARY, LLAMA_LIKE, save_random_model
from running_jobs import results
from transformers import AutoModelForCausalLM, AutoTokenizer

EXAMPLES = ["custom_algorithm", "custom_reward", "custom_family"]
TOKENS = 257  # The rows after these have no token.


def program(example):
    return (BINARY.with_name(f"ebb_{example}"),)


def job(example):
    return ROOT / "examples" / example / "job.yaml"


def train(example, folder, *overrides):
    arguments = (f"output_dir={folder}", "device=cpu", "train.steps=2", *overrides)
    run("train", job(example), *arguments, program=program(example))


def logprobs(model, ids, first, vocabulary=None):
    logits = model(torch.tensor([ids])).logits[0, first - 1 : -1, :vocabulary]
    return logits.log_softmax(-1)[range(len(ids) - first), ids[first:]]


@pytest.fixture
def exaone(tmp_path, monkeypatch):
    settings = LLAMA_LIKE | {
        "sliding_window": None,
        "layer_types": ["full_attention"] * 3,
        "rope_parameters": LLAMA3_ROTARY,
        "tie_word_embeddings": True,
    }
    monkeypatch.setitem(ARCHITECTURES, "exaone4", ("exaone4", settings))
    return save_random_model(tmp_path / "exaone", "exaone4")


@pytest.mark.parametrize("example", EXAMPLES)
def test_offloading_and_resuming_change_no_bit(tmp_path, example):
    train(example, tmp_path / "whole")
    train(example, tmp_path / "resumed", "memory.offload=all", "train.steps=1")
    train(example, tmp_path / "resumed", "memory.offload=all")
    assert results(tmp_path / "resumed") == results(tmp_path / "whole")
    assert min(column(tmp_path / "resumed", "memory/moved_bytes")) > 0
    run("plan", job(example), program=program(example))
    run("plan", job(example), status=2)  # Ebb itself does not know the extension.


def test_the_plan_has_the_algorithms_own_role_and_phase():
    example = "custom_algorithm"
    output = run("plan", job(example), "--json", "device=cpu", program=program(example)).stdout
    phases = [phase["name"] for phase in json.loads(output)["phases"]]
    assert phases == ["rollout", "teacher", "policy_update", "policy_step"]


def test_distillation_is_that_of_pytorch(tmp_path):
    policy = Trained(save_random_model(tmp_path / "policy", "qwen3"))
    teacher = save_random_model(tmp_path / "teacher", "llama", seed=1)
    start = flat(policy.model)
    models = {
        "models.policy": {"path": str(tmp_path / "policy"), "init": "pretrained"},
        "models.policy.optimizer": OPTIMIZER,
        "models.teacher": {"path": str(tmp_path / "teacher"), "init": "pretrained"},
    }
    folder = tmp_path / "run"
    train("custom_algorithm", folder, *as_overrides(models), "--nproc", 2, "parallel.pipeline=2")

    samples = json_lines((folder / "samples.jsonl").read_text())
    for step, metrics in enumerate(json_lines((folder / "metrics.jsonl").read_text()), 1):
        own, taught = (
            torch.cat(
                [
                    logprobs(
                        model, s["prompt_ids"] + s["response_ids"], len(s["prompt_ids"]), TOKENS
                    )
                    for s in samples
                    if s["step"] == step
                ]
            )
            for model in (policy.model, teacher)
        )
        gap = (taught - own).detach()
        _, norm = policy.update(-(gap.clamp(-2, 2) * own).mean())
        assert metrics["kl"] == pytest.approx(-gap.mean().item(), rel=1e-3)
        assert metrics["policy/grad_norm"] == pytest.approx(norm, rel=1e-3)
    exported = flat(AutoModelForCausalLM.from_pretrained(folder / "policy"))
    assert (exported - flat(policy.model)).norm() < 0.01 * (exported - start).norm()


def test_the_reward_counts_distinct_pairs(tmp_path):
    train("custom_reward", tmp_path, "rewards.0.n=2", "rollout.top_k=2")
    rewards = set()
    for sample in json_lines((tmp_path / "samples.jsonl").read_text()):
        pairs = list(zip(sample["response_ids"], sample["response_ids"][1:], strict=False))
        assert sample["reward"] == pytest.approx(len(set(pairs)) / max(len(pairs), 1))
        rewards.add(sample["reward"])
    assert len(rewards) > 1


@torch.no_grad()
def test_the_family_scores_and_generates_as_in_transformers(tmp_path, exaone):
    ids = list(range(40, 130))
    options = {"lines": [{"ids": ids}], "program": program("custom_family")}
    scored = json.loads(run("score", "--model", tmp_path / "exaone", **options).stdout)
    assert scored["logprobs"] == pytest.approx(logprobs(exaone, ids, 1).tolist(), abs=1e-3)
    generated = run("generate", "--model", tmp_path / "exaone", "--max-new-tokens", 20, **options)
    prompt = torch.tensor([ids])
    truth = exaone.generate(
        prompt, attention_mask=torch.ones_like(prompt), do_sample=False, max_new_tokens=20
    )
    assert json.loads(generated.stdout)["ids"] == truth[0, len(ids) :].tolist()


@pytest.mark.parametrize(
    "layout",
    [
        ("parallel.tensor=2", "train.recompute=selective"),
        ("parallel.pipeline=2", "train.recompute=full"),
        ("parallel.sharding=full",),
    ],
)
def test_the_family_trains_as_in_transformers(tmp_path, exaone, layout):
    text = "The tide goes out twice a day."
    (tmp_path / "texts.jsonl").write_text(json.dumps({"prompt": "A", "completion": text}) + "\n")
    policy = {"path": str(tmp_path / "exaone"), "optimizer": OPTIMIZER}
    settings = {
        "output_dir": str(tmp_path / "run"),
        "device": "cpu",
        "algorithm": {"name": "sft"},
        "models": {"policy": policy},
        "data": {"train": "texts.jsonl"},
        "train": {"steps": 1, "examples_per_step": 2},
    }
    (tmp_path / "job.yaml").write_text(json.dumps(settings))
    run("train", tmp_path / "job.yaml", "--nproc", 2, *layout, program=program("custom_family"))

    start = flat(exaone)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "exaone")
    ids = [*tokenizer("A" + text).input_ids, tokenizer.eos_token_id]
    loss, norm = Trained(exaone).update(-logprobs(exaone, ids, 1).mean())
    assert column(tmp_path / "run", "policy/loss") == pytest.approx([loss], rel=1e-4)
    assert column(tmp_path / "run", "policy/grad_norm") == pytest.approx([norm], rel=1e-3)
    exported = flat(AutoModelForCausalLM.from_pretrained(tmp_path / "run/policy"))
    assert (exported - flat(exaone)).norm() < 0.01 * (exported - start).norm()
