#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>

#include "core/log.h"
#include "rewards/decimal.h"
#include "rewards/final_answer.h"
#include "rewards/math_answer.h"
#include "rewards/regex.h"
#include "rewards/replies.h"
#include "rewards/text_reward_kinds.h"

namespace ebb::rewards {
namespace {

using Kind = RuleOptions::Kind;
using Rule = std::function<double(const RewardQuery&)>;

/// The response's final answer, in the form in which the rule compares it.
std::optional<std::string> given_answer(const RuleOptions& rule, const std::string& response) {
  if (rule.kind == Kind::kGsm8k) return detail::last_marked_number(response, rule.window);
  if (rule.kind == Kind::kExact) return trimmed(response);
  std::optional<std::string> box = last_box(response);
  if (rule.kind == Kind::kMath) {
    // An empty box is the response quoting its instructions.
    return box && !trimmed(*box).empty() ? box : detail::last_answer_line(response);
  }
  return box ? normalised_latex(*box) : box;
}

bool is_right(const RuleOptions& rule, const RewardQuery& query) {
  const std::vector<std::string> answers = right_answers(rule.kind, query.label);
  const std::optional<std::string> given = given_answer(rule, query.response);
  return given && std::ranges::any_of(answers, [&](const std::string& right) {
           if (rule.kind == Kind::kExact) return right == *given;
           return rule.kind == Kind::kMath ? detail::same_math_answer(right, *given)
                                           : detail::same_text_or_decimal(right, *given);
         });
}

/// For a response that scored 0, says which setting overlooked a right answer, if one did.
std::optional<std::string> why_overlooked(const RuleOptions& rule, const RewardQuery& query) {
  if (rule.kind == Kind::kGsm8k && rule.window > 0 && is_right({.kind = Kind::kGsm8k}, query)) {
    return concat("its '####' is before the final ", rule.window,
                  " characters. Set window to 0 to search the whole response");
  }
  if (rule.kind == Kind::kBoxed && !last_box(query.response) &&
      is_right({.kind = Kind::kMath}, query)) {
    return "it is on an 'Answer:' line and not in a box. The rule math reads both";
  }
  return std::nullopt;
}

Rule make_rule(const RuleOptions& options, const std::string& name) {
  if (options.kind == Kind::kLength) {
    return [target = options.target](const RewardQuery& query) {
      return static_cast<double>(-std::abs(count_characters(query.response) - target)) /
             static_cast<double>(std::max<int64_t>(target, 1));
    };
  }
  if (options.kind == Kind::kPattern) {
    require_input(!options.pattern.empty(), "the pattern is empty");
    return [regex = Regex(options.pattern)](const RewardQuery& query) {
      return regex.found_in(query.response) ? 1.0 : 0.0;
    };
  }
  return [options, name, warned = false](const RewardQuery& query) mutable {
    if (is_right(options, query)) return 1.0;
    if (const auto reason = warned ? std::nullopt : why_overlooked(options, query)) {
      warned = true;
      log::warning(name, ": the response ", excerpt(query.response),
                   " has the right answer but scores 0, because ", *reason);
    }
    return 0.0;
  };
}

class RuleReward : public Reward {
 public:
  RuleReward(Rule rule, std::string name) : rule_(std::move(rule)), name_(std::move(name)) {}

  RewardScores score(const std::vector<RewardQuery>& queries) override {
    RewardScores scores;
    const auto context = [&] {
      return concat(name_, ": ", describe_sample(queries, scores.rewards.size()), ": ");
    };
    try {
      for (const RewardQuery& query : queries) scores.rewards.push_back(rule_(query));
    } catch (const InputError& error) {
      throw InputError(context(), error.what());
    } catch (const Error& error) {
      throw Error(context(), error.what());
    }
    return scores;
  }

  bool reads_prompts() const override { return false; }

 private:
  Rule rule_;
  std::string name_;
};

/// Holds a registered reward to the interface's contract, and names it in its errors.
class CheckedReward : public Reward {
 public:
  CheckedReward(std::unique_ptr<Reward> reward, std::string name)
      : reward_(std::move(reward)), name_(std::move(name)) {}

  RewardScores score(const std::vector<RewardQuery>& queries) override {
    RewardScores scores;
    try {
      scores = reward_->score(queries);
    } catch (const InputError& error) {
      throw InputError(name_, ": ", error.what());
    } catch (const std::exception& error) {
      throw Error(name_, ": ", error.what());
    }
    require(scores.rewards.size() == queries.size(), name_, ": the reward returned ",
            scores.rewards.size(), " scores for ", queries.size(), " samples");
    for (size_t i = 0; i < queries.size(); ++i) {
      if (const auto failure = scores.failures.find(i); failure != scores.failures.end()) {
        throw Error(name_, ": ", describe_sample(queries, i), ": ", failure->second);
      }
      if (!std::isfinite(static_cast<float>(scores.rewards[i]))) {
        throw Error(name_, ": ", describe_sample(queries, i), ": the score is not a finite number");
      }
    }
    return scores;
  }

  bool reads_prompts() const override { return reward_->reads_prompts(); }

 private:
  std::unique_ptr<Reward> reward_;
  std::string name_;
};

}  // namespace

std::unique_ptr<Reward> make(const RuleOptions& options, const std::string& name) {
  if (options.create) return std::make_unique<CheckedReward>(options.create(), name);
  return std::make_unique<RuleReward>(make_rule(options, name), name);
}

}  // namespace ebb::rewards
