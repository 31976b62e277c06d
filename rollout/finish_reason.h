#pragma once

#include <cstdint>

namespace ebb {

/// Why a response ended.
enum class FinishReason : uint8_t {
  kStop,     ///< It reached a stop token or a stop string.
  kLength,   ///< It reached the limit on new tokens.
  kAborted,  ///< The caller ended it.
};

/// The reason as `samples.jsonl` spells it.
constexpr const char* finish_reason_name(FinishReason reason) {
  return reason == FinishReason::kStop     ? "stop"
         : reason == FinishReason::kLength ? "length"
                                           : "abort";
}

}  // namespace ebb
