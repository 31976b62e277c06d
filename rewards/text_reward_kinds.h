#pragma once

#include "rewards/reward.h"

namespace ebb::rewards {

std::unique_ptr<Reward> make(const RuleOptions& options, const std::string& name);
std::unique_ptr<Reward> make(const ServerOptions& options, const std::string& name);
std::unique_ptr<Reward> make(const ProgramOptions& options, const std::string& name);

/// What the label accepts, as the rule compares it. A label that it cannot use is an InputError.
std::vector<std::string> right_answers(RuleOptions::Kind rule, const Json& label);

}  // namespace ebb::rewards

namespace ebb::detail {

std::unique_ptr<Reward> make_python_reward(const ProgramOptions& options, const std::string& name);
std::unique_ptr<Reward> make_judge(const ServerOptions& options, const std::string& name);

}  // namespace ebb::detail
