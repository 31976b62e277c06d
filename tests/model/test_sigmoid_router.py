"""What GLM-4's mixture of experts has beyond the other families."""

import pytest
import torch
from ebb_binary import as_overrides, column, run, tiny_job
from random_models import save_random_model
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

BIAS = "model.layers.1.mlp.gate.e_score_correction_bias"
PREDICTION_LAYER = "model.layers.3.eh_proj.weight"


def train(root, settings, *options):
    (root / "text.jsonl").write_text('{"prompt": "A", "completion": " tide goes out."}\n')
    job = {
        "models.policy": {"path": str(root / "model"), "init": "pretrained"},
        "data.train": str(root / "text.jsonl"),
        "train.steps": 1,
    }
    run(*tiny_job(root / "run", *as_overrides(job | settings), name="sft"), *options)


def test_exports_keep_the_bias_in_fp32_and_the_prediction_layer(tmp_path):
    save_random_model(tmp_path / "model", "glm4_moe")
    stored = load_file(tmp_path / "model/model.safetensors") | {PREDICTION_LAYER: torch.randn(4, 8)}
    save_file(stored, tmp_path / "model/model.safetensors")
    settings = {"train.precision": "bf16", "checkpoint.every": 1, "parallel.expert": 2}
    train(tmp_path, settings, "--nproc", 2)
    run("export", tmp_path / "run/checkpoints/step-1", tmp_path / "out")
    for folder in ("run/policy", "out"):
        exported = load_file(tmp_path / folder / "model.safetensors")
        assert exported.keys() == stored.keys()
        for name in (BIAS, PREDICTION_LAYER):
            torch.testing.assert_close(exported[name], stored[name], rtol=0, atol=0)


def test_the_balance_loss_sees_the_shares_of_the_scores(tmp_path):
    model = save_random_model(tmp_path / "model", "glm4_moe")
    train(tmp_path, {"models.policy.balance_coef": 5.0})
    routed = []
    for layer in model.model.layers[1:]:
        layer.mlp.gate.register_forward_hook(lambda _, __, output: routed.append(output))
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "model")
    ids = torch.tensor([*tokenizer("A tide goes out.").input_ids, tokenizer.eos_token_id])
    loss = torch.nn.functional.cross_entropy(
        model(ids[None, :-1]).logits[0, :, : len(tokenizer)], ids[1:]
    )
    for logits, _, chosen in routed:
        shares = logits.sigmoid() / logits.sigmoid().sum(1, keepdim=True)
        loads = torch.zeros_like(shares).scatter(1, chosen, 1).mean(0)
        loss = loss + 5.0 * len(loads) * (loads * shares.mean(0)).sum() / len(routed)
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1).item()
    assert column(tmp_path / "run", "policy/grad_norm") == pytest.approx([norm], rel=1e-3)
