"""The spellings of published `config.json` files give the models that transformers builds."""

import json
import shutil

import pytest
import torch
from ebb_binary import ROOT, SHARED, answers, as_overrides, run, tiny_job
from random_models import edit_json, save_random_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

QWEN3_5 = SHARED / "conformance/model-configs/Qwen3.5-27B"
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
    "gemma-3": (
        "gemma3_text",
        {
            "rope_theta": 3000.0,
            "rope_local_base_freq": 50.0,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
            "sliding_window_pattern": 3,
        },
        ["rope_parameters", "layer_types", "tie_word_embeddings", "query_pre_attn_scalar"],
    ),
    "olmo-3": (
        "olmo3",
        {
            "rope_theta": 500000,
            "rope_scaling": {
                "rope_type": "yarn",
                "factor": 8.0,
                "attention_factor": 1.2,
                "original_max_position_embeddings": 32,
            },
        },
        ["rope_parameters", "rms_norm_eps"],
    ),
    "glm-4.5": (
        "glm4_moe",
        {"rope_theta": 1000.0, "n_group": 1, "topk_group": 1, "norm_topk_prob": False},
        ["rope_parameters", "partial_rotary_factor", "rms_norm_eps"],
    ),
    "gpt-oss": (
        "gpt_oss",
        {
            "rope_theta": 300,
            "rope_scaling": {
                "rope_type": "yarn",
                "factor": 4.0,
                "truncate": False,
                "original_max_position_embeddings": 64,
            },
            "swiglu_limit": 7.0,
        },
        ["rope_parameters", "layer_types", "rms_norm_eps", "attention_bias"],
    ),
    "gemma-4": (
        "gemma4_text",
        {"global_head_dim": 16, "num_global_key_value_heads": 1},
        ["per_layer_config", "rope_parameters", "layer_types", "tie_word_embeddings"],
    ),
}
REFUSALS = [
    ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
    ("phi3", {"rope_parameters": {"partial_rotary_factor": 0.2}}, "rotate 3 columns"),
    ("smollm3", {"no_rope_layers": [1, 0]}, "one for each of 3 layers"),
    ("olmo3", {"rope_parameters": None, "rope_theta": 100.0}, "each of the layer_types"),
    ("glm4_moe", {"n_group": 5}, "equal groups"),
    ("glm4_moe", {"topk_group": 5}, "at most n_group"),
    ("gemma3_text", {"final_logit_softcapping": 30.0}, "final_logit_softcapping is 30"),
    ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention is true"),
    ("gemma3_text", {"rope_parameters": {"rope_theta": 5.0}}, "under full_attention"),
    ("gpt_oss", {"swiglu_limit": 5.0}, "swiglu_limit is 5"),
    ("qwen3_moe", {"quantization_config": {"quant_method": "mxfp4"}}, "only for gpt_oss"),
    ("gemma4_text", {"use_bidirectional_attention": "all"}, 'use_bidirectional_attention is "all"'),
    ("gemma4_text", {"num_kv_shared_layers": 1}, "layer 2 has no earlier layer"),
    ("gemma4_text", {"per_layer_config": {"0": {"head_dim": 4}}}, "none for the others"),
    ("gemma4_text", {"per_layer_config": {"2": {"sliding_window": 4}}}, "may differ by layer"),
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


@pytest.mark.parametrize(
    "folder", [QWEN3_5, ROOT / "configs/bench/gpt-oss-20b"], ids=["qwen3.5", "gpt-oss"]
)
def test_a_published_shape_is_planned_with_the_weights_of_transformers(folder):
    if not folder.exists():
        pytest.skip(f"no {folder}")
    settings = (f"models.policy.path={folder}", "parallel={data: 4, tensor: 2, sharding: full}")
    plan = json.loads(
        run("plan", ROOT / "configs/cluster/grpo-32b.yaml", *settings, "--json").stdout
    )
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(
            AutoConfig.from_pretrained(folder).get_text_config()
        )
    # A tensor rank's copy holds half of the weights, in bf16.
    copy = plan["phases"][0]["device"]["inference_copy"]
    assert copy == pytest.approx(model.num_parameters(), rel=0.01)


@pytest.mark.parametrize(
    ("prompt", "response", "most_share"), [(8192, 64, 1), (128, 2100, 1), (128, 32000, 0.4)]
)
def test_a_sliding_window_never_enlarges_the_kv_cache(tmp_path, prompt, response, most_share):
    def cache_bytes(pattern):
        folder = shutil.copytree(ROOT / "configs/bench/gemma3-4b", tmp_path / str(pattern))
        edit_json(folder / "config.json", {"sliding_window_pattern": pattern})
        job = {
            "models.policy": {"path": str(folder), "lora": {"rank": 8}},
            "data.random_prompt_tokens": prompt,
            "rollout": {"max_new_tokens": response, "cache_tokens": 65536},
            "memory": {"device_budget": "78GiB", "host_budget": "120GiB"},
        }
        plan = run("plan", ROOT / "configs/bench/grpo-0.5b.yaml", *as_overrides(job), "--json")
        return json.loads(plan.stdout)["phases"][0]["device"]["kv_cache"]

    # With a pattern of 1, every layer has full attention.
    assert cache_bytes(6) <= most_share * cache_bytes(1)


def test_gemmas_image_placeholder_may_lie_beyond_the_embeddings(tmp_path):
    folder = tmp_path / "model"
    save_random_model(folder, "gemma3_text")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens([f"<unused{i}>" for i in range(len(tokenizer), 264)])
    tokenizer.add_tokens(["<image_soft_token>"], special_tokens=True)
    assert len(tokenizer) == 265
    tokenizer.save_pretrained(folder)
    job = {"models.policy": {"path": str(folder), "init": "pretrained"}, "train.steps": 1}
    run(*tiny_job(tmp_path / "run", *as_overrides(job), name="sft"))
    lines = [{"text": "a <image_soft_token>"}]
    assert "takes no images" in run("score", "--model", folder, lines=lines, status=2).stderr
