#pragma once

#include "core/settings/section.h"
#include "rewards/reward.h"

namespace ebb {

/// Reads a reward's own keys from its entry in `rewards`, and returns the function that creates the
/// reward. That function is called once, on rank 0, when the job starts.
using RewardReader = std::function<RewardFactory(Section& settings)>;

/// Makes `rule: <name>` select a reward. Call it before the job is read.
void register_reward(const std::string& name, RewardReader read);

/// The same for a copyable class that reads its keys in a constructor from `Section&`.
template <std::derived_from<Reward> Kind>
void register_reward(const std::string& name) {
  register_reward(name, [](Section& settings) -> RewardFactory {
    return [prototype = Kind(settings)] { return std::make_unique<Kind>(prototype); };
  });
}

/// Reads the key `rule` of an entry in `rewards`. The result is empty if the entry has no rule.
std::string read_rule_name(Section& in);

/// Reads the keys of the rule with this name, which is built in or registered.
RuleOptions read_rule(Section& in, const std::string& name);

}  // namespace ebb
