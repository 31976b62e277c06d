#include "rewards/reward.h"

#include "core/error.h"
#include "rewards/replies.h"
#include "rewards/text_reward_kinds.h"

namespace ebb {

RewardScores Reward::score_what_it_can(const std::vector<RewardQuery>& queries) {
  try {
    return score(queries);
  } catch (const Error&) {
    RewardScores scores{std::vector<double>(queries.size())};
    rewards::ExtraMeans extras;
    for (size_t i = 0; i < queries.size(); ++i) {
      try {
        const RewardScores alone = score({queries[i]});
        scores.rewards[i] = alone.rewards.at(0);
        for (const auto& [name, value] : alone.extras) extras.add(name, value);
      } catch (const Error& error) {
        scores.failures[i] = error.what();
      }
    }
    scores.extras = extras.means();
    return scores;
  }
}

std::unique_ptr<Reward> make_text_reward(const TextRewardOptions& options,
                                         const std::string& name) {
  return with_context(name, [&] {
    return std::visit([&](const auto& kind) { return rewards::make(kind, name); }, options);
  });
}

void check_label(const TextRewardOptions& options, const Json& label) {
  const auto* rule = std::get_if<RuleOptions>(&options);
  if (rule != nullptr && rule->needs_label()) rewards::right_answers(rule->kind, label);
}

}  // namespace ebb
