"""The spellings of published `config.json` files give the models that transformers builds."""

import pytest
import torch
from ebb_binary import answers, run
from random_models import edit_json, save_random_model
from transformers import AutoModelForCausalLM

# An entry of `random_models`, the keys that are changed in its config, and those that are removed.
SPELLINGS = {
    "phi-4-mini": (
        "phi3",
        {
            "original_max_position_embeddings": 32,
            "partial_rotary_factor": 0.5,
            "rope_theta": 300.0,
            "rope_scaling": {
                "type": "longrope",
                "short_factor": [1.0, 1.1, 1.2, 1.3],
                "long_factor": [1.5, 2.0, 4.0, 8.0],
            },
        },
        ["rope_parameters", "sliding_window", "rms_norm_eps"],
    ),
    "smollm3": (
        "smollm3",
        {"no_rope_layer_interval": 3},
        ["no_rope_layers", "layer_types", "rope_parameters", "tie_word_embeddings"],
    ),
}
REFUSALS = [
    ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
    ("phi3", {"rope_parameters": {"partial_rotary_factor": 0.2}}, "rotate 3 columns"),
    ("smollm3", {"no_rope_layers": [1, 0]}, "one for each of 3 layers"),
]


@pytest.mark.parametrize("name", SPELLINGS)
@torch.no_grad()
def test_scores_and_greedy_tokens(tmp_path, name):
    architecture, changes, without = SPELLINGS[name]
    save_random_model(tmp_path, architecture)
    edit_json(tmp_path / "config.json", changes, without)
    model = AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation="eager")
    ids = torch.arange(30, 130)[None]
    lines = [{"ids": ids[0].tolist()}]
    truth = model(ids).logits[0, :-1].log_softmax(-1)[range(99), ids[0, 1:]]
    [scored] = answers("score", tmp_path, lines)
    assert scored["logprobs"] == pytest.approx(truth.tolist(), abs=1e-3)
    greedy = model.generate(
        ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=8
    )
    [generated] = answers("generate", tmp_path, lines, "--max-new-tokens", 8)
    assert generated["ids"] == greedy[0, 100:].tolist()


@pytest.mark.parametrize(("architecture", "changes", "message"), REFUSALS)
def test_what_is_not_implemented_is_refused_by_name(tmp_path, architecture, changes, message):
    save_random_model(tmp_path, architecture)
    edit_json(tmp_path / "config.json", changes)
    assert message in run("score", "--model", tmp_path, status=2).stderr
