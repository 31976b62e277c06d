#include "model/files/config_file.h"

#include "core/json.h"
#include "model/architectures/registry.h"
#include "tests/support/files.h"

namespace ebb::testing {
namespace {

ModelConfig read_with(const std::string& changes) {
  Json config = read_json_file(source_dir() / "configs/tiny/llama/config.json");
  config.merge_patch(Json::parse(changes));
  const TempDir folder;
  folder.write("config.json", config.dump());
  return read_model_config(folder.path());
}

TEST(ModelConfig, ReadsTheRotaryBaseInBothLayouts) {
  EXPECT_EQ(read_with(R"({"rope_theta": 5e5})").rotary->theta, 5e5);
  EXPECT_EQ(
      read_with(
          R"({"rope_theta": null, "rope_parameters": {"rope_type": "default", "rope_theta": 5e5}})")
          .rotary->theta,
      5e5);
}

TEST(ModelConfig, OneThatIsWrittenByHandIsLlamas) {
  EXPECT_EQ(architecture_of(ModelConfig()).class_stem, "Llama");
}

TEST(ModelConfig, YarnExtendsTheContext) {
  const ModelConfig config = read_with(R"({"max_position_embeddings": 32768, "rope_scaling":
      {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}})");
  EXPECT_EQ(config.max_positions, 131072);
}

TEST(ModelConfig, RefusesByNameWhatItDoesNotImplement) {
  for (const auto& [changes, named] : std::map<std::string, std::string>{
           {R"({"rope_parameters": {"rope_theta": 5e5}})", "rope_theta"},
           {R"({"rope_scaling": {"rope_type": "proportional"}})", "proportional"},
           {R"({"rope_scaling": {"rope_type": "longrope", "factor": 4}})", "short_factor"},
           {R"({"rope_scaling": {"type": "longrope", "short_factor": [1], "long_factor": [2]}})",
            "that many entries"},
           {R"({"quantization_config": {"quant_method": "awq"}})", "awq"},
           {R"({"quantization_config": {"quant_method": "fp8", "activation_scheme": "static"}})",
            "static"},
           {R"({"quantization_config": {"quant_method": "fp8", "weight_block_size": [0, 8]}})",
            "weight_block_size"},
           {R"({"hidden_act": "relu2"})", "relu2"},
           {R"({"model_type": "gemma"})", "gemma"},
           {R"({"num_key_value_heads": 3})", "3 KV heads"},
           {R"({"hidden_size": "wide"})", "hidden_size"},
           {R"({"architectures": ["LlamaForQuestionAnswering"]})", "LlamaForQuestionAnswering"}}) {
    const std::string patch = changes;
    EXPECT_REFUSED(read_with(patch), InputError, named);
  }
}

TEST(ModelConfig, RefusesSizesThatWouldOverflowOrFillTheMemory) {
  for (const auto& [changes, named] : std::map<std::string, std::string>{
           {R"({"hidden_size": 2000000000, "intermediate_size": 2000000000})", "parameters"},
           {R"({"head_dim": 2000000000, "num_attention_heads": 2000000000})", "parameters"},
           {R"({"vocab_size": 2000000000})", "the limit is 4194304"},
           {R"({"num_hidden_layers": 10001})", "the limit is 10000"},
           {R"({"model_type": "qwen3_moe", "num_experts": 9000, "num_hidden_layers": 9000})",
            "in all layers together"},
           {R"({"eos_token_id": 4294967297})", "expected a whole number"},
           {R"({"eos_token_id": [1e300]})", "expected a whole number"},
           {R"({"model_type": "roberta", "hidden_act": "gelu", "pad_token_id": 2147483647})",
            "none is left"}}) {
    const std::string patch = changes;
    EXPECT_REFUSED(read_with(patch), InputError, named);
  }
}

TEST(ModelConfig, ReadsOrRefusesThePublishedConfigs) {
  SKIP_WITHOUT_SHARED_DIR();
  const auto read = [](const char* name) {
    return read_model_config(shared_dir() / "conformance/model-configs" / name);
  };
  const ModelConfig mistral = read("Mistral-7B-Instruct-v0.3");
  EXPECT_EQ(mistral.kv_heads, 8);
  EXPECT_EQ(mistral.rotary->theta, 1e6);
  const ModelConfig qwen2 = read("Qwen2.5-7B-Instruct");
  EXPECT_TRUE(qwen2.qkv_bias);
  EXPECT_THAT(qwen2.windows, ::testing::Each(0));  // It states a window, but does not use it.
  const ModelConfig qwen3 = read("Qwen3-0.6B");
  EXPECT_EQ(qwen3.head_size, 128);
  EXPECT_TRUE(qwen3.query_key_norm && qwen3.tied_embeddings);
  const ExpertsConfig experts = *read("Qwen3-30B-A3B").experts;
  EXPECT_EQ(std::tuple(experts.count, experts.per_token, experts.mlp_size),
            std::tuple(128, 8, 768));
  EXPECT_EQ(read("Qwen3-32B-FP8").layers, 64);
  const ModelConfig qwen3_5 = read("Qwen3.5-27B");
  EXPECT_EQ(std::ranges::count(qwen3_5.delta_net->in_layer, true), 48);
  EXPECT_EQ(qwen3_5.rotary->rotated_share, 0.25);
}

}  // namespace
}  // namespace ebb::testing
