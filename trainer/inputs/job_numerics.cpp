#include "trainer/inputs/job_numerics.h"

#include "core/cuda/runtime.h"
#include "core/log.h"
#include "kernels/cuda/kernels.h"
#include "kernels/fp8.h"
#include "model/files/adapter.h"
#include "model/language_model.h"
#include "model/scalar_model.h"

namespace ebb::detail {
namespace {

constexpr const char* kExactKey = "train.exact_rollout";
constexpr const char* kCacheKey = "rollout.cache_precision";
constexpr const char* kSupportedHeads = "a head size that is a multiple of 32 from 64 to 256";
constexpr const char* kOnlyDecoders = "FP8 covers only decoders, and this model is an encoder";

bool is_reward(const Job& job, const JobRole& role) {
  return std::ranges::count(job.rewards, role.spec.name, &RewardJob::key) > 0;
}

std::string key_of(const Job& job, const JobRole& role) {
  return (is_reward(job, role) ? "" : "models.") + role.spec.name;
}

std::string weight_key(const Job& job, const JobRole& role) {
  return key_of(job, role) + ".weight_precision";
}

/// The setting that puts a role's matmuls in FP8.
std::string fp8_key(const Job& job, const JobRole& role) {
  return role.settings->weight_precision == Precision::kFp8 ? weight_key(job, role)
                                                            : "train.matmul_precision";
}

/// Merging an adapter and then rounding gives another model than the one that was trained. In FP8
/// that would lose most of a small update. So the adapter keeps its own matmuls, if it can.
void attach_adapter(ModelConfig& config, const fs::path& adapter, bool has_scalar_head) {
  const Numerics& numerics = config.numerics;
  if (adapter.empty() || config.lora || !(numerics.fp8_weights || numerics.batch_invariant)) return;
  ModelConfig adapted = config;
  try {
    adapted.lora = lora_of_adapter(config, adapter);
    has_scalar_head ? check_adapter(ScalarModel(adapted, at::kFloat), adapter)
                    : check_adapter(LanguageModel(adapted, at::kFloat), adapter);
    config = adapted;
  } catch (const InputError& error) {
    log::warning(
        "the adapter is merged before the weights are rounded, because it cannot stay apart: ",
        error.what());
  }
}

Numerics numerics_of(const Job& job, const JobRole& role) {
  const ModelConfig& config = role.source->config;
  const bool is_policy = role.spec.name == kPolicyRole;
  const bool is_frozen = !role.spec.trained || config.lora.has_value();
  const bool copies_policy = role.spec.name == kReferenceRole && role.settings->path.empty();
  const bool asks_for_fp8 = role.settings->weight_precision == Precision::kFp8 ||
                            (copies_policy && job.policy.weight_precision == Precision::kFp8);
  if (asks_for_fp8 && !config.is_decoder()) {
    job.record.refuse(weight_key(job, role), kOnlyDecoders);
  }
  if (asks_for_fp8 && !is_frozen) {
    job.record.refuse(weight_key(job, role),
                      "only frozen weights can be held in FP8. Train this model with LoRA, or set "
                      "train.matmul_precision: fp8 instead");
  }
  if (job.train.exact_rollout && is_policy && config.delta_net) {
    job.record.refuse(kExactKey,
                      concat("does not cover the Gated DeltaNet layers of ", config.model_type,
                             ", which decode token by token but train in chunks"));
  }
  const bool fp8 =
      asks_for_fp8 || (job.train.matmul_precision == Precision::kFp8 && !is_reward(job, role));
  // The reference computes as the policy does, so that rounding adds nothing to their KL
  // divergence.
  const bool follows_policy = is_policy || role.spec.name == kReferenceRole;
  return {.batch_invariant = job.train.exact_rollout && follows_policy && !config.delta_net,
          .fp8_matmuls = fp8,
          .fp8_weights = fp8 && is_frozen,
          .fp8_cache = job.rollout.cache_precision == Precision::kFp8 && follows_policy};
}

void require_hopper_in_bf16(at::ScalarType dtype) {
  if (cuda::device_count() > 0 && !cuda::is_hopper()) {
    throw InputError(
        "Ebb has these kernels only for Hopper GPUs, such as the H100 and the H200, "
        "and this GPU is the ",
        cuda::device_name());
  }
  require_input(dtype == at::kBFloat16,
                "on a GPU it needs train.precision: bf16, but the job is in ",
                precision_name(dtype));
}

void check_fp8_sizes(const ModelConfig& config, int tensor_ranks) {
  const Group tensor = Group::fake(0, tensor_ranks);
  const ScalarModel model(config, at::kBFloat16, {.world = tensor, .tensor = tensor});
  for (const Fp8Matmul& matmul : model.part().fp8_matmuls) {
    require_input(matmul.inputs % kFp8Alignment == 0 && matmul.outputs % kFp8Alignment == 0,
                  "on a GPU, FP8 needs sizes that are multiples of ", kFp8Alignment, ", but ",
                  matmul.name, " of ", config.model_type, " has ", matmul.inputs, " inputs and ",
                  matmul.outputs, " outputs", tensor_ranks > 1 ? " on each tensor rank" : "");
  }
}

/// A head size of the model that decode attention's tensor-core kernel does not take.
std::optional<int64_t> unsupported_head_size(const ModelConfig& config) {
  for (const bool sliding : {false, true}) {
    const int64_t size = config.heads_of(sliding).head_size;
    if (!cuda::paged_attention_is_fused(cuda::Dtype::kBFloat16, size)) return size;
  }
  return std::nullopt;
}

void check_cached_heads(const ModelConfig& config) {
  if (const std::optional<int64_t> size = unsupported_head_size(config)) {
    throw InputError("on a GPU, FP8 needs ", kSupportedHeads, ", but that of ", config.model_type,
                     " is ", *size);
  }
}

}  // namespace

void choose_numerics(const Job& job, JobInputs& inputs) {
  for (const JobRole& role : inputs.roles(job)) {
    if (role.source != nullptr) {
      ModelSource& source = *inputs.sources(job).at(key_of(job, role));
      source.config.numerics = numerics_of(job, role);
      attach_adapter(source.config, source.adapter, role.spec.head == HeadKind::kScalar);
    } else if (role.settings->weight_precision == Precision::kFp8 &&
               !inputs.policy.config.numerics.fp8_weights) {
      job.record.refuse(
          weight_key(job, role),
          "with LoRA, the reference is the policy's base. Set models.policy.weight_precision");
    }
  }
}

bool keeps_adapter_apart(const Job& job) {
  // An adapter names its base by a path, which cannot stand for random weights.
  return job.policy.init == ModelJob::Init::kPretrained &&
         (job.train.exact_rollout || job.train.matmul_precision == Precision::kFp8 ||
          job.policy.weight_precision == Precision::kFp8);
}

void check_numerics(const Job& job, const JobInputs& inputs, at::Device device,
                    at::ScalarType dtype) {
  if (device.is_cpu()) return;
  for (const JobRole& role : inputs.roles(job)) {
    if (role.source == nullptr) continue;
    const ModelConfig& config = role.source->config;
    const auto check = [&](bool applies, const std::string& key,
                           const std::function<void()>& of_model) {
      if (!applies) return;
      with_context(job.record.locate(key), [&] {
        require_hopper_in_bf16(dtype);
        of_model();
      });
    };
    check(config.numerics.batch_invariant, kExactKey, [] {});
    check(config.numerics.fp8_matmuls, fp8_key(job, role),
          [&] { check_fp8_sizes(config, static_cast<int>(job.parallel.tensor)); });
    check(config.numerics.fp8_cache, kCacheKey, [&] { check_cached_heads(config); });
  }
}

void warn_of_slow_numerics(const Job& job, const JobInputs& inputs, at::Device device) {
  const ModelConfig& config = inputs.policy.config;
  if (device.is_cpu() || !config.numerics.batch_invariant) return;
  if (const std::optional<int64_t> size = unsupported_head_size(config)) {
    log::warning(job.record.locate(kExactKey), ": attention will be very slow on long sequences. ",
                 "Tensor cores need ", kSupportedHeads, ", but that of ", config.model_type, " is ",
                 *size);
  }
}

at::ScalarType apply_inference_precision(const std::string& precision, at::Device device,
                                         ModelConfig& config, const fs::path& adapter) {
  if (precision != "fp8") return precision_dtype(precision, device);
  with_context("--precision fp8", [&] {
    require_input(config.is_decoder(), kOnlyDecoders);
    config.numerics = {.fp8_matmuls = true, .fp8_weights = true};
    attach_adapter(config, adapter, config.is_classifier);
    if (device.is_cpu()) return;
    require_hopper_in_bf16(at::kBFloat16);
    check_fp8_sizes(config, /*tensor_ranks=*/1);
  });
  return precision_dtype("auto", device);
}

}  // namespace ebb::detail
