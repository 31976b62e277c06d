#pragma once

#include "roles/stage.h"

namespace ebb::detail {

/// The phases to plan for, each once and in the order of a step. `steps` holds the stages of each
/// kind of step that a job has. A phase of `occasional`, such as a validation's, is added only if
/// no other phase has all its needs.
std::vector<Phase> distinct_phases(const std::vector<Stages>& steps, const Stages& occasional = {});

}  // namespace ebb::detail
