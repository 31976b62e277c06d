#pragma once

#include "model/architectures/registry.h"

namespace ebb::detail::architectures {

Architecture bert();
Architecture distilbert();
Architecture gemma3();
Architecture gemma3_text();
Architecture gemma4();
Architecture gemma4_text();
Architecture glm4_moe();
Architecture gpt2();
Architecture gpt_oss();
Architecture llama();
Architecture mistral();
Architecture olmo3();
Architecture phi3();
Architecture qwen2();
Architecture qwen2_moe();
Architecture qwen3();
Architecture qwen3_5();
Architecture qwen3_5_moe();
Architecture qwen3_5_moe_text();
Architecture qwen3_5_text();
Architecture qwen3_moe();
Architecture roberta();
Architecture smollm3();

/// The names that Gemma 3 and Gemma 4 share.
Naming sandwich_norm_naming();

}  // namespace ebb::detail::architectures
