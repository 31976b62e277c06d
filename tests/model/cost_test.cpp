#include <c10/util/ThreadLocalDebugInfo.h>

#include <mutex>

#include "model/architectures/registry.h"
#include "tests/support/devices.h"
#include "tests/support/tiny_model.h"

namespace ebb::testing {
namespace {

/// The most bytes that LibTorch's allocator for a device has handed out at once, beyond what it had
/// when this was constructed.
class AllocatorPeak {
 public:
  explicit AllocatorPeak(at::Device device)
      : counter_(std::make_shared<Counter>(device)),
        guard_(c10::DebugInfoKind::PROFILER_STATE, counter_) {}

  int64_t bytes() const { return counter_->peak; }

 private:
  struct Counter : c10::MemoryReportingInfoBase {
    explicit Counter(at::Device device) : type(device.type()) {}

    void reportMemoryUsage(void* /*address*/, int64_t change, size_t /*allocated*/,
                           size_t /*reserved*/, c10::Device device) override {
      if (device.type() != type) return;
      const std::scoped_lock lock(mutex);
      peak = std::max(peak, now += change);
    }
    bool memoryProfilingEnabled() const override { return true; }

    c10::DeviceType type;
    std::mutex mutex;
    int64_t now = 0;
    int64_t peak = 0;
  };

  std::shared_ptr<Counter> counter_;
  c10::DebugInfoGuard guard_;
};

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
  return all;
}

class Costs : public OnDevice {
 protected:
  PackedBatch microbatch() const {
    std::vector<Tokens> sequences(kSequences);
    for (int64_t i = 0; i < kSequences; ++i) sequences[i] = tiny_sequence(kLength, i);
    return pack({sequences.begin(), sequences.end()}, device);
  }

  MicrobatchShape shape() const { return {device, kSequences * kLength, kLength}; }

  /// The plan is a promise, but one that is far too high would waste the device.
  static void expect_bound(int64_t planned, int64_t measured, const std::string& name) {
    RecordProperty(name, concat(measured, " of ", planned));
    EXPECT_LE(measured, planned) << name;
    EXPECT_GE(measured, planned / 3) << name;
  }
};
INSTANTIATE_ON_DEVICES(Costs);

TEST_P(Costs, PlannedActivationsBoundThoseOfATrainingPass) {
  for (const auto& [name, config, dtype] : cases(device)) {
    for (const Recompute recompute : {Recompute::kNone, Recompute::kSelective, Recompute::kFull}) {
      TinyTraining training({.device = device, .dtype = dtype, .config = config});
      const PackedBatch batch = microbatch();
      const auto pass = [&] {
        const Tensor loss = training.model.loss(
            training.model.hidden_states(batch, recompute), batch.tokens, {config.vocab_size},
            [](Range /*rows*/, const Logprobs& scores) { return scores.logprob.sum(); });
        training.ddp->backward(loss, /*last_microbatch=*/false);
      };
      pass();  // The first pass also allocates the libraries' workspaces, which are planned apart.
      const AllocatorPeak peak(device);
      pass();
      expect_bound(training.model.training_bytes(shape(), recompute), peak.bytes(),
                   concat(name, ", recompute ", static_cast<int>(recompute)));
    }
  }
}

TEST_P(Costs, PlannedActivationsBoundThoseOfAPassWithoutGradients) {
  const at::NoGradGuard no_grad;
  for (const auto& [name, config, dtype] : cases(device)) {
    const TinyTraining training({.device = device, .dtype = dtype, .config = config});
    const PackedBatch batch = microbatch();
    const auto pass = [&] {
      training.model.logprobs(training.model.hidden_states(batch), batch.tokens,
                              {config.vocab_size});
    };
    pass();
    const AllocatorPeak peak(device);
    pass();
    expect_bound(training.model.inference_bytes(shape()), peak.bytes(), name);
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
