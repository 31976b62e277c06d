#pragma once

#include "core/settings/section.h"
#include "rewards/settings.h"

namespace ebb::detail {

/// Reads the keys of an entry in `rewards` that is a rule, a server, a program or a Python
/// function. For a reward model, `reward.text` stays unset.
void read_text_reward(Section& in, RewardJob& reward);

}  // namespace ebb::detail
