#include "model/architectures/registry.h"

#include "core/registry.h"
#include "core/text.h"
#include "data/tokenizer/vocabulary.h"
#include "model/architectures/built_in.h"

namespace ebb {

namespace {

constexpr double kMaxParameters = 1e13;

/// Each size may be possible, and their products still overflow in whatever counts bytes.
void check_scale(const ModelConfig& config, const ConfigFields& fields) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  double layer_rows = 2 * real(config.heads + config.kv_heads) * real(config.head_size);
  layer_rows += 3 * real(config.mlp_size);
  if (const auto& experts = config.experts) {
    layer_rows += 3 * real(experts->count * experts->mlp_size + experts->shared_mlp_size);
  }
  const int64_t table_rows =
      2 * config.vocab_size + config.token_types + (config.rotary ? 0 : config.max_positions);
  const double parameters =
      real(config.hidden_size) * (real(config.layers) * layer_rows + real(table_rows));
  if (parameters > kMaxParameters) {
    fields.refuse("model_type", concat("with these sizes it has about ", parameters,
                                       " parameters, and the limit is ", kMaxParameters));
  }
  if (config.vocab_size > tokenization::kHighestId + 1) {
    fields.refuse("vocab_size", concat("the limit is ", tokenization::kHighestId + 1));
  }
}

void check_rotary(const RotaryConfig& rotary, int64_t head_size, const ConfigFields& fields) {
  const auto columns = static_cast<int64_t>(static_cast<double>(head_size) * rotary.rotated_share);
  if (columns == 0 || columns % 2 != 0) {
    fields.refuse("model_type", concat("with this partial_rotary_factor its heads rotate ", columns,
                                       " columns, but that must be a positive even number"));
  }
  const int64_t pairs = columns / 2;
  const auto& long_rope = rotary.long_rope;
  if (long_rope && (std::ssize(long_rope->short_factors) != pairs ||
                    std::ssize(long_rope->long_factors) != pairs)) {
    fields.refuse("model_type", concat("its heads rotate ", pairs,
                                       " pairs of columns, so short_factor and long_factor must "
                                       "each have that many entries"));
  }
}

detail::Registry<Architecture>& architectures() {
  static detail::Registry<Architecture> registry = [] {
    using namespace detail::architectures;
    detail::Registry<Architecture> built_in("architecture");
    built_in.add("bert", bert());
    built_in.add("distilbert", distilbert());
    built_in.add("gemma3", gemma3());
    built_in.add("gemma3_text", gemma3_text());
    built_in.add("gemma4", gemma4());
    built_in.add("gemma4_text", gemma4_text());
    built_in.add("glm4_moe", glm4_moe());
    built_in.add("gpt2", gpt2());
    built_in.add("gpt_oss", gpt_oss());
    built_in.add("llama", llama());
    built_in.add("mistral", mistral());
    built_in.add("olmo3", olmo3());
    built_in.add("phi3", phi3());
    built_in.add("qwen2", qwen2());
    built_in.add("qwen2_moe", qwen2_moe());
    built_in.add("qwen3", qwen3());
    built_in.add("qwen3_5", qwen3_5());
    built_in.add("qwen3_5_moe", qwen3_5_moe());
    built_in.add("qwen3_5_moe_text", qwen3_5_moe_text());
    built_in.add("qwen3_5_text", qwen3_5_text());
    built_in.add("qwen3_moe", qwen3_moe());
    built_in.add("roberta", roberta());
    built_in.add("smollm3", smollm3());
    return built_in;
  }();
  return registry;
}

}  // namespace

void register_architecture(const std::string& model_type, Architecture architecture) {
  require(architecture.read_config != nullptr, "the architecture '", model_type,
          "' has no read_config");
  architectures().add(model_type, std::move(architecture));
}

ModelConfig read_architecture(const ConfigFields& fields) {
  const auto model_type = fields.get<std::string>("model_type", "");
  const Architecture* architecture = architectures().find(model_type);
  if (architecture == nullptr) {
    const auto classes = fields.get<std::vector<std::string>>("architectures", {});
    fields.refuse("model_type",
                  concat(classes.empty() ? "that architecture" : classes[0],
                         " is not supported; supported are ", join(architectures().names())));
  }
  ModelConfig config = architecture->read_config(fields);
  check_scale(config, fields);
  if (config.rotary) check_rotary(*config.rotary, config.head_size, fields);
  if (config.sliding_rotary) {
    check_rotary(*config.sliding_rotary, config.heads_of(/*sliding=*/true).head_size, fields);
  }
  config.model_type = model_type;
  config.family = architecture->family;
  config.class_stem = architecture->class_stem;
  return config;
}

const Architecture& architecture_of(const ModelConfig& config) {
  const Architecture* named = architectures().find(config.model_type);
  if (named != nullptr && named->family == config.family) return *named;
  // Many architectures are of this family, so the order of registration must not choose.
  if (config.family == Family::kLlama) return *architectures().find("llama");
  const std::vector<std::string>& names = architectures().names();
  return *architectures().find(*std::ranges::find(
      names, config.family,
      [](const std::string& name) { return architectures().find(name)->family; }));
}

}  // namespace ebb
