#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace ebb {

/// The kinds of state that can leave the device, in the order in which they come back.
enum class State {
  kWeights,
  kGradBuffers,
  kMainWeights,
  kOptimizerStates,
  kKvCache,
  kInferenceCopy,
  kLayerWindow  ///< The device memory through which a role streams its layers.
};

inline constexpr std::array kOrderIn = {
    State::kWeights, State::kGradBuffers,   State::kMainWeights, State::kOptimizerStates,
    State::kKvCache, State::kInferenceCopy, State::kLayerWindow};
inline constexpr std::array kOrderOut = {
    State::kKvCache,     State::kInferenceCopy,   State::kLayerWindow, State::kGradBuffers,
    State::kMainWeights, State::kOptimizerStates, State::kWeights};

/// "weights", "grad buffers".
std::string state_name(State state);

/// One role's state of one kind.
struct Need {
  std::string role;
  State state;

  bool operator==(const Need&) const = default;
};

/// A part of a step. The planner and the runner both read this, so they cannot disagree.
struct Phase {
  std::string name;
  std::vector<Need> needs;
  std::string stepped_role;  ///< The role whose optimizer steps in it, if any.
  bool brief = false;        ///< The phase is too short for a copy to overlap with it.

  bool operator==(const Phase&) const = default;
  bool uses(const Need& need) const;
};

}  // namespace ebb
