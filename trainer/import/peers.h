#pragma once

#include "trainer/import/translation.h"

/// Each function fills the job and the notes from one peer's settings for `to.trainer`.
namespace ebb::detail {

/// The trainer is `ppo`, which stands for all of verl's RL, or `sft`.
void translate_verl(Translation& to);

/// The trainer is `ppo`, which stands for all of OpenRLHF's RL, `sft`, `dpo` or `rm`.
void translate_openrlhf(Translation& to);

/// The trainer is one of `kTrlTrainers`.
void translate_trl(Translation& to);

inline constexpr std::string_view kTrlTrainers = "grpo rloo sft dpo kto reward";

}  // namespace ebb::detail
