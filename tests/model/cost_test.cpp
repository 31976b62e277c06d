#include "model/architectures/registry.h"
#include "tests/support/allocator_peak.h"
#include "tests/support/devices.h"
#include "tests/support/tiny_model.h"

namespace ebb::testing {
namespace {

constexpr int64_t kSequences = 12;
constexpr int64_t kLength = 32;

std::map<std::string, ModelConfig> configs() {
  ModelConfig dense = tiny_config();
  dense.layers = 4;
  dense.windows.assign(dense.layers, 0);
  dense.hidden_size = 128;
  dense.mlp_size = 384;
  dense.heads = 4;
  dense.kv_heads = 2;
  dense.head_size = 32;
  std::map<std::string, ModelConfig> all = {
      {"dense", dense}, {"query norm", dense}, {"lora", dense}, {"experts", dense}};
  all["query norm"].query_key_norm = true;
  all["lora"].lora = {8, 8, {"attention.query", "mlp.down"}};
  all["experts"].experts = {.count = 4,
                            .per_token = 2,
                            .mlp_size = 96,
                            .shared_mlp_size = 64,
                            .in_layer = {true, false, true, true}};
  const auto add_family = [&](const char* model_type, nlohmann::json fields) {
    fields.update({{"model_type", model_type},
                   {"vocab_size", dense.vocab_size},
                   {"hidden_size", dense.hidden_size},
                   {"intermediate_size", dense.mlp_size},
                   {"num_hidden_layers", dense.layers},
                   {"num_attention_heads", dense.heads},
                   {"num_key_value_heads", dense.kv_heads}});
    all[model_type] = read_architecture({fields, ""});
  };
  add_family("phi3", {{"partial_rotary_factor", 0.75}});
  add_family("gemma3_text", {{"head_dim", 48}, {"sliding_window_pattern", 2}});
  add_family("qwen3_5_text",
             {{"head_dim", 32}, {"linear_num_key_heads", 1}, {"linear_num_value_heads", 2}});
  add_family("olmo3", nlohmann::json::object());
  add_family("glm4_moe", {{"n_routed_experts", 8},
                          {"num_experts_per_tok", 2},
                          {"moe_intermediate_size", 96},
                          {"n_group", 2}});
  add_family("gpt_oss", {{"num_local_experts", 4}, {"num_experts_per_tok", 2}, {"head_dim", 32}});
  all["lora on experts"] = all["gpt_oss"];
  all["lora on experts"].lora = {8, 8, {"mlp.experts.gate_up", "mlp.experts.down"}};
  add_family("gemma4_text",
             {{"head_dim", 32},
              {"global_head_dim", 48},
              {"layer_types",
               {"sliding_attention", "full_attention", "sliding_attention", "full_attention"}},
              {"num_kv_shared_layers", 2},
              {"hidden_size_per_layer_input", 16},
              {"vocab_size_per_layer_input", dense.vocab_size},
              {"enable_moe_block", true},
              {"num_experts", 4},
              {"top_k_experts", 2},
              {"moe_intermediate_size", 96},
              {"final_logit_softcapping", 30}});
  return all;
}

struct Case {
  std::string name;
  ModelConfig config;
  at::ScalarType dtype;
};

std::vector<Case> cases(at::Device device) {
  std::vector<Case> all;
  for (const auto& [name, config] : configs()) {
    for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
      all.push_back({concat(name, " in ", precision_name(dtype)), config, dtype});
    }
  }
  if (device.is_cuda() && !cuda::is_hopper()) return all;
  for (const char* name : {"dense", "lora", "experts"}) {
    ModelConfig config = configs()[name];
    config.numerics = {.batch_invariant = true};
    all.push_back({concat("exact ", name), config, at::kBFloat16});
    config.numerics = {
        .fp8_matmuls = true, .fp8_weights = config.lora.has_value(), .fp8_cache = true};
    all.push_back({concat(name, " in FP8"), config, at::kBFloat16});
  }
  ModelConfig odd = configs()["dense"];
  odd.vocab_size = 5003;
  odd.numerics = {.batch_invariant = true};
  all.push_back({"exact, with an odd vocabulary", odd, at::kBFloat16});
  return all;
}

class Costs : public OnDevice {
 protected:
  struct Microbatch {
    PackedBatch packed;
    MicrobatchShape shape;
  };

  /// With a `prompt`, the sequences are responses that share it.
  Microbatch microbatch(int64_t count = kSequences, int64_t length = kLength,
                        int64_t prompt = 0) const {
    std::vector<Tokens> sequences;
    std::vector<int64_t> prefixes;
    if (prompt > 0) {
      sequences.push_back(tiny_sequence(prompt, 0));
      prefixes.assign(count + 1, 0);
      prefixes[0] = kNoPrefix;
    }
    for (int64_t i = 0; i < count; ++i) sequences.push_back(tiny_sequence(length, i));
    const int64_t tokens = prompt + count * length;
    return {pack({sequences.begin(), sequences.end()}, device, prefixes),
            {.device = device,
             .tokens = tokens,
             .longest_sequence = prompt + length,
             .context_ratio = 1 + static_cast<double>(count * prompt) / static_cast<double>(tokens),
             .segments = std::ssize(sequences)}};
  }

  /// The first pass also allocates the libraries' workspaces, which are planned apart.
  int64_t peak_of_second(const std::function<void()>& pass) const {
    pass();
    const AllocatorPeak peak(device);
    pass();
    return peak.bytes();
  }

  int64_t training_peak(TinyTraining& training, const PackedBatch& batch,
                        Recompute recompute) const {
    const LanguageModel& model = training.model;
    return peak_of_second([&] {
      const Tensor loss = model.loss(
          model.hidden_states(batch, recompute), batch.tokens, {model.config().vocab_size},
          [](Range /*rows*/, const Logprobs& scores) { return scores.logprob.sum(); });
      training.ddp->backward(loss, /*last_microbatch=*/false);
    });
  }

  int64_t inference_peak(const LanguageModel& model, const PackedBatch& batch) const {
    const at::NoGradGuard no_grad;
    return peak_of_second([&] {
      model.logprobs(model.hidden_states(batch), batch.tokens, {model.config().vocab_size});
    });
  }

  /// The plan is a promise, but one that is far too high would waste the device.
  static void expect_bound(int64_t planned, int64_t measured, const std::string& name) {
    RecordProperty(name, concat(measured, " of ", planned));
    EXPECT_LE(measured, planned) << name;
    EXPECT_GE(measured, planned / 3) << name;
  }

  void expect_bounds(const ModelConfig& config, at::ScalarType dtype,
                     const Microbatch& batch) const {
    TinyTraining training({.device = device, .dtype = dtype, .config = config});
    expect_bound(training.model.training_bytes(batch.shape, Recompute::kFull),
                 training_peak(training, batch.packed, Recompute::kFull), "training");
    expect_bound(training.model.inference_bytes(batch.shape),
                 inference_peak(training.model, batch.packed), "inference");
  }
};
INSTANTIATE_ON_DEVICES(Costs);

TEST_P(Costs, PlannedActivationsBoundThoseOfATrainingPass) {
  const auto [batch, shape] = microbatch();
  for (const auto& [name, config, dtype] : cases(device)) {
    for (const Recompute recompute : {Recompute::kNone, Recompute::kSelective, Recompute::kFull}) {
      TinyTraining training({.device = device, .dtype = dtype, .config = config});
      expect_bound(training.model.training_bytes(shape, recompute),
                   training_peak(training, batch, recompute),
                   concat(name, ", recompute ", static_cast<int>(recompute)));
    }
  }
}

TEST_P(Costs, PlannedActivationsBoundThoseOfAPassWithoutGradients) {
  const auto [batch, shape] = microbatch();
  for (const auto& [name, config, dtype] : cases(device)) {
    const TinyTraining training({.device = device, .dtype = dtype, .config = config});
    expect_bound(training.model.inference_bytes(shape), inference_peak(training.model, batch),
                 name);
  }
}

// In fp32, every device runs the attention that holds a sequence's scores whole.
TEST_P(Costs, ThePlanCountsTheScoresOfALongSequence) {
  for (const char* name : {"dense", "gpt_oss"}) {
    SCOPED_TRACE(name);
    expect_bounds(configs()[name], at::kFloat, microbatch(/*count=*/1, /*length=*/768));
  }
}

// In bf16 on a GPU, heads of this size use flash attention, which copies the prompt for each
// sample.
TEST_P(Costs, ThePlanBoundsManyShortResponsesToOnePrompt) {
  for (const int64_t kv_heads : {1, 4}) {
    SCOPED_TRACE(kv_heads);
    ModelConfig config = configs()["dense"];
    config.kv_heads = kv_heads;
    for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
      expect_bounds(config, dtype, microbatch(/*count=*/96, /*length=*/1, /*prompt=*/160));
    }
  }
}

// Kaplan et al. (2020): two FLOPs for each weight that a token meets, and attention's two matmuls.
TEST(Flops, AreTwoForEachWeightAndFourForEachPairInAttention) {
  const ModelConfig config = configs()["dense"];
  const LanguageModel model(config, at::kFloat);
  int64_t weights = config.vocab_size * config.hidden_size;
  for (const Parameter& parameter : model.parameters()) {
    if (parameter.name.starts_with("layers.") && parameter.weight.dim() == 2) {
      weights += parameter.weight.numel();
    }
  }
  PassShape pass{.response_tokens = 10};
  pass.add(0, 10);
  EXPECT_EQ(model.forward_flops(pass), 2 * 10 * weights + 4 * 55 * config.layers * 128);
}

}  // namespace
}  // namespace ebb::testing
