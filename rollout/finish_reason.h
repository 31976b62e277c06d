#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace ebb {

/// Why a response or an episode ended.
enum class FinishReason : uint8_t {
  kStop,      ///< It reached a stop token or a stop string, or its environment is done.
  kLength,    ///< It reached a limit on tokens.
  kAborted,   ///< The caller ended it.
  kMaxTurns,  ///< The episode reached the limit on turns.
  kError,     ///< The episode's environment or agent failed.
};

/// The reason as `samples.jsonl` spells it.
constexpr const char* finish_reason_name(FinishReason reason) {
  constexpr std::array kNames = {"stop", "length", "abort", "max_turns", "error"};
  return kNames[static_cast<size_t>(reason)];
}

}  // namespace ebb
