"""Small Hugging Face folders, made by transformers."""

import json
import shutil

import torch
from ebb_binary import TINY_MODEL
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSequenceClassification,
)

COMMON = {"vocab_size": 264, "bos_token_id": None, "eos_token_id": 256, "pad_token_id": 256}
LLAMA_LIKE = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
LLAMA3_ROTARY = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
GEMMA3 = LLAMA_LIKE | {
    "head_dim": 24,
    "query_pre_attn_scalar": 10,
    "sliding_window": 8,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 2000.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
    },
}
OLMO3 = LLAMA_LIKE | {
    "sliding_window": 8,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    "rope_parameters": {
        "full_attention": {
            "rope_type": "yarn",
            "rope_theta": 500.0,
            "factor": 8.0,
            "original_max_position_embeddings": 32,
        },
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
    },
}
GLM4_MOE = LLAMA_LIKE | {
    "head_dim": 24,
    "attention_bias": True,
    "use_qk_norm": True,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 12,
    "n_shared_experts": 2,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 2.5,
}
QWEN3_5 = LLAMA_LIKE | {
    "head_dim": 24,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 12,
}
QWEN3_5_MOE = QWEN3_5 | EXPERTS | {"shared_expert_intermediate_size": 40}
QWEN3_5_VISION = {
    "depth": 1,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_heads": 2,
    "patch_size": 2,
    "out_hidden_size": 64,
    "num_position_embeddings": 16,
}
GPT_OSS = LLAMA_LIKE | {
    "intermediate_size": 32,
    "head_dim": 24,
    "sliding_window": 8,
    "num_local_experts": 6,
    "num_experts_per_tok": 2,
    "rope_parameters": {
        "rope_type": "yarn",
        "rope_theta": 500.0,
        "factor": 8.0,
        "truncate": False,
        "original_max_position_embeddings": 32,
    },
}
GEMMA4 = LLAMA_LIKE | {
    "head_dim": 8,
    "global_head_dim": 16,
    "sliding_window": 8,
    "final_logit_softcapping": 4.0,
    "rope_parameters": {
        "full_attention": {
            "rope_type": "proportional",
            "partial_rotary_factor": 0.25,
            "rope_theta": 2000.0,
        },
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
    },
}
# These have the parts of Gemma 4 26B-A4B, and of Gemma 4 E2B.
GEMMA4_LARGE = GEMMA4 | {
    "hidden_size_per_layer_input": 0,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "enable_moe_block": True,
    "num_experts": 6,
    "top_k_experts": 2,
    "moe_intermediate_size": 24,
}
GEMMA4_SMALL = GEMMA4 | {
    "num_hidden_layers": 6,
    "layer_types": ["sliding_attention", "sliding_attention", "full_attention"] * 2,
    "intermediate_size": 32,
    "hidden_size_per_layer_input": 12,
    "vocab_size_per_layer_input": COMMON["vocab_size"],
    "num_kv_shared_layers": 3,
    "use_double_wide_mlp": True,
}
GEMMA4_VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "patch_size": 2,
    "position_embedding_size": 16,
}
SIGLIP = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 2,
    "vision_use_head": False,
}
DECODERS = {
    "gpt2": ("gpt2", {"n_embd": 48, "n_layer": 2, "n_head": 4, "n_positions": 128}),
    "llama": ("llama", LLAMA_LIKE | {"attention_bias": True, "mlp_bias": True}),
    "llama3": (
        "llama",
        LLAMA_LIKE | {"rope_parameters": LLAMA3_ROTARY, "tie_word_embeddings": True},
    ),
    "mistral": ("mistral", LLAMA_LIKE | {"sliding_window": 9, "head_dim": 24}),
    "qwen2": (
        "qwen2",
        LLAMA_LIKE | {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1},
    ),
    "qwen3": ("qwen3", LLAMA_LIKE | {"head_dim": 32, "tie_word_embeddings": True}),
    "qwen2_moe": (
        "qwen2_moe",
        LLAMA_LIKE | EXPERTS | {"shared_expert_intermediate_size": 40, "mlp_only_layers": [1]},
    ),
    "qwen3_moe": ("qwen3_moe", LLAMA_LIKE | EXPERTS | {"norm_topk_prob": True}),
    # With one KV head, two tensor ranks hold the same rows of the fused matrix.
    "phi3": (
        "phi3",
        LLAMA_LIKE
        | {"num_key_value_heads": 1, "partial_rotary_factor": 0.75, "sliding_window": 11},
    ),
    "smollm3": (
        "smollm3",
        LLAMA_LIKE | {"no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 7},
    ),
    "gemma3_text": ("gemma3_text", GEMMA3),
    "gemma3": ("gemma3", {"text_config": COMMON | GEMMA3, "vision_config": SIGLIP}),
    # With one KV head, two tensor ranks both count it in the norm that spans the heads.
    "olmo3": ("olmo3", OLMO3 | {"num_key_value_heads": 1}),
    "glm4_moe": ("glm4_moe", GLM4_MOE),
    "qwen3_5_text": ("qwen3_5_text", QWEN3_5),
    "qwen3_5": ("qwen3_5", {"text_config": COMMON | QWEN3_5, "vision_config": QWEN3_5_VISION}),
    "qwen3_5_moe_text": ("qwen3_5_moe_text", QWEN3_5_MOE),
    "qwen3_5_moe": (
        "qwen3_5_moe",
        {"text_config": COMMON | QWEN3_5_MOE, "vision_config": QWEN3_5_VISION},
    ),
    "gpt_oss": ("gpt_oss", GPT_OSS),
    "gemma4_text": ("gemma4_text", GEMMA4_LARGE),
    "gemma4": ("gemma4", {"text_config": COMMON | GEMMA4_SMALL, "vision_config": GEMMA4_VISION}),
}
BERT_LIKE = {"hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 2}
ARCHITECTURES = DECODERS | {
    "distilbert": ("distilbert", {"dim": 48, "hidden_dim": 80, "n_layers": 2, "n_heads": 3}),
    "bert": ("bert", BERT_LIKE),
    "roberta": ("roberta", BERT_LIKE),
}


def language_model_class(config):
    """For some families, AutoModelForCausalLM would leave the vision tower out."""
    return AutoModelForImageTextToText if hasattr(config, "vision_config") else AutoModelForCausalLM


def save_random_model(folder, architecture, labels=0, seed=0, changes=None, **saving):
    """A language model, or with `labels` a classifier. No bias is 0, and no norm is 1."""
    model_type, settings = ARCHITECTURES[architecture]
    config = AutoConfig.for_model(
        model_type, **COMMON | settings | (changes or {}), num_labels=labels or 2
    )
    torch.manual_seed(seed)
    kind = AutoModelForSequenceClassification if labels else language_model_class(config)
    model = kind.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        stored = ("correction_bias", "layer_scalar")
        buffers = [each for name, each in model.named_buffers() if name.endswith(stored)]
        for parameter in [*model.parameters(), *buffers]:
            parameter.add_(0.1 * torch.randn_like(parameter))
        # Most heads of linear attention would otherwise forget everything within a token.
        for name, parameter in model.named_parameters():
            if name.endswith("A_log"):
                parameter.copy_(torch.linspace(-5, 1, len(parameter)))
            # These take some units of gpt-oss's experts to each limit of its SwiGLU.
            if name.endswith("gate_up_proj_bias"):
                parameter[:, :4] += torch.tensor([7, 0, 1, 7])
                parameter[:, 4:6] += torch.tensor([1, -7])
    model.save_pretrained(folder, **saving)
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copyfile(TINY_MODEL / name, folder / name)
    return model


def edit_json(file, changes, without=()):
    contents = json.loads(file.read_text()) | changes
    file.write_text(json.dumps({key: contents[key] for key in contents if key not in without}))
