"""Scaled rotary embeddings, past the original context length, against transformers."""

import json

import pytest
import torch
from ebb_binary import answers, as_overrides, column, json_lines, run, tiny_job
from plain_training import OPTIMIZER, Trained
from random_models import ARCHITECTURES, LLAMA_LIKE, save_random_model
from transformers import AutoTokenizer

YARN = {
    "rope_type": "yarn",
    "rope_theta": 500.0,
    "factor": 8.0,
    "original_max_position_embeddings": 32,
}
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 500.0,
    "original_max_position_embeddings": 32,
    "short_factor": [1 + 0.1 * pair for pair in range(8)],
    "long_factor": [1.5 + pair for pair in range(8)],
}
SCALINGS = {
    "yarn": YARN,
    "stated": YARN | {"attention_factor": 1.5, "beta_fast": 3, "beta_slow": 0.5, "truncate": False},
    "mscale": YARN | {"mscale": 2.0, "mscale_all_dim": 0.7},
    "dynamic": {"rope_type": "dynamic", "rope_theta": 500.0, "factor": 4.0},
    "longrope": LONG_ROPE,
    "longrope_stated": LONG_ROPE | {"factor": 2.0, "attention_factor": 1.4},
}


def scaled_model(folder, monkeypatch, scaling):
    settings = LLAMA_LIKE | {"rope_parameters": dict(SCALINGS[scaling])}
    monkeypatch.setitem(ARCHITECTURES, scaling, ("qwen2", settings))
    return save_random_model(folder, scaling)


@pytest.mark.parametrize("scaling", SCALINGS)
@torch.no_grad()
def test_scores_and_greedy_tokens(tmp_path, monkeypatch, scaling):
    model = scaled_model(tmp_path, monkeypatch, scaling)
    ids = torch.arange(30, 230)[None]
    truth = model(ids).logits[0, :-1].log_softmax(-1)[range(199), ids[0, 1:]]
    lines = [{"ids": ids[0].tolist()}]
    assert answers("score", tmp_path, lines)[0]["logprobs"] == pytest.approx(
        truth.tolist(), abs=1e-3
    )
    greedy = model.generate(
        ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=20
    )
    generated = answers("generate", tmp_path, lines, "--max-new-tokens", 20)
    assert generated[0]["ids"] == greedy[0, 200:].tolist()


@pytest.mark.parametrize(("lengths", "warns"), [((32, 9), False), ((33, 9), True)])
@torch.no_grad()
def test_the_longest_sequence_chooses_longropes_factors(tmp_path, monkeypatch, lengths, warns):
    model = scaled_model(tmp_path, monkeypatch, "longrope")
    ids = torch.arange(30, 30 + max(lengths))
    truth = model(ids[None]).logits[0, :-1].log_softmax(-1)[range(len(ids) - 1), ids[1:]]
    lines = [{"ids": ids[:length].tolist()} for length in lengths]
    result = run("score", "--model", tmp_path, "--batch-tokens", 33, lines=lines)
    for length, line in zip(lengths, json_lines(result.stdout), strict=True):
        assert line["logprobs"] == pytest.approx(truth[: length - 1].tolist(), abs=1e-3)
    assert ("LongRoPE's long factors" in result.stderr) == warns


@pytest.mark.parametrize(
    ("scaling", "length"), [("stated", 70), ("longrope", 70), ("longrope", 20)]
)
def test_the_gradient(tmp_path, monkeypatch, scaling, length):
    model = scaled_model(tmp_path / "model", monkeypatch, scaling)
    text = "The tide goes out twice a day, and it comes back in as often as that."[:length]
    (tmp_path / "text.jsonl").write_text(json.dumps({"prompt": "A", "completion": text}) + "\n")
    job = {
        "models.policy": {"path": str(tmp_path / "model"), "init": "pretrained"},
        "models.policy.optimizer": OPTIMIZER,
        "data.train": str(tmp_path / "text.jsonl"),
        "train.steps": 1,
    }
    run(*tiny_job(tmp_path / "run", *as_overrides(job), name="sft"))
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "model")
    ids = torch.tensor([[*tokenizer("A" + text).input_ids, tokenizer.eos_token_id]])
    _, norm = Trained(model).update(model(ids, labels=ids).loss)
    assert column(tmp_path / "run", "policy/grad_norm") == pytest.approx([norm], rel=1e-3)
