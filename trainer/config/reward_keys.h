#pragma once

#include "core/settings/section.h"
#include "rewards/settings.h"

namespace ebb::detail {

/// Reads the keys of an entry in `rewards` that is a rule, a server, a judge, a program or a Python
/// function. For a reward model, `reward.text` stays unset.
void read_text_reward(Section& in, RewardJob& reward);

/// Refuses a judge whose `api_key` is written in the job, from where it would be saved.
void check_api_key(const RewardJob& reward, const JobRecord& record);

}  // namespace ebb::detail
