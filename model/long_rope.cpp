#include "model/long_rope.h"

#include "core/log.h"

namespace ebb::detail {
namespace {

void choose(std::optional<RotaryConfig>& rotary, int64_t shortest, int64_t longest,
            const std::string& name) {
  if (!rotary || !rotary->long_rope) return;
  RotaryConfig::LongRope& long_rope = *rotary->long_rope;
  const int64_t original = long_rope.original_positions;
  long_rope.uses_long_factors = longest > original;
  if (!long_rope.uses_long_factors || shortest > original) return;
  log::warning(name, ": a sequence may have ", longest,
               " tokens, so all sequences take LongRoPE's long factors. transformers gives the "
               "short factors to a batch of at most ",
               original, " tokens. To get those, keep every sequence within that length");
}

}  // namespace

void choose_long_rope_factors(ModelConfig& config, int64_t shortest, int64_t longest,
                              const std::string& name) {
  choose(config.rotary, shortest, longest, name);
  choose(config.sliding_rotary, shortest, longest, name);
}

}  // namespace ebb::detail
