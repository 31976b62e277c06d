#pragma once

#include "memory/planner.h"

/// A step in which role a generates and is trained, and frozen role b scores in between.
namespace ebb::testing::two_roles {

inline const Need kWeights{"a", State::kWeights};
inline const Need kGrads{"a", State::kGradBuffers};
inline const Need kMoments{"a", State::kOptimizerStates};
inline const Need kFrozen{"b", State::kWeights};

inline const Phase kGenerate{"generate", {kWeights, {"cache", State::kKvCache}}};
inline const Phase kScore{"score", {kFrozen}};
inline const Phase kBackward{"backward", {kWeights, kGrads}};
inline const Phase kStep{"step", {kGrads, kWeights}, "a", true};

/// All resident, a phase takes 210 bytes and the workspace. The least is 70 and the workspace.
inline PlanRequest request(int64_t device_budget, std::optional<bool> offloaded = std::nullopt) {
  return {.states = {{kWeights, {{20, 20}}, offloaded},
                     {kGrads, {{40, 0}}, offloaded},
                     {kMoments, {{65, 65}, {65, 65}}, offloaded, true},
                     {kFrozen, {{20, 20}}, offloaded}},
          .phases = {kGenerate, kScore, kBackward, kStep},
          .workspaces = {{5, 3}, {10, 1.2}, {200, 1}},
          .kv_cache_bytes = {1, 8},
          .window_bytes = 10,
          .device_budget = device_budget};
}

}  // namespace ebb::testing::two_roles
