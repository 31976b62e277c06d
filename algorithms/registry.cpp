#include "algorithms/registry.h"

#include <set>

#include "core/registry.h"

namespace ebb {
namespace {

using namespace bounds;
using OptionsReader = std::function<AlgorithmOptions(Section&)>;

AlgorithmOptions read_built_in(Section& in, AlgorithmOptions options) {
  in.read("kl_coef", options.kl_coef, kNotNegative);
  in.read_choice("kl_in", options.kl_in, {"reward", "loss"});
  in.read_choice("kl_estimator", options.kl_estimator, {"k1", "k2", "k3"});
  in.read("kl_target", options.kl_target, kPositive);
  in.read("kl_horizon", options.kl_horizon, kPositive);
  in.read("kl_input_clamp", options.kl_clamps.input, kPositive);
  in.read("kl_output_clamp", options.kl_clamps.output, kPositive);
  in.read_choice("advantage", options.advantage,
                 {"gae", "group_normalized", "group_centered", "leave_one_out", "returns"});
  in.read("gamma", options.gamma, kShare);
  in.read("lam", options.lam, kShare);
  in.read("group_epsilon", options.group_epsilon, kPositive);
  in.read("whiten_advantages", options.whiten_advantages);
  in.read_choice("whiten_over", options.whiten_over, {"minibatch", "step"});
  in.read("reward_min", options.reward_min, {.least = -1e30, .most = 1e30});
  in.read("reward_max", options.reward_max, {.least = -1e30, .most = 1e30});
  in.read("mask_truncated", options.mask_truncated);
  in.read_choice("ratio", options.ratio, {"token", "sequence"});
  std::optional<double> clip_high;
  if (options.clip.high != options.clip.low) clip_high = options.clip.high;
  in.read("clip", options.clip.low, kShare);
  in.read("clip_high", clip_high, kNotNegative);
  options.clip.high = clip_high.value_or(options.clip.low);
  in.read("dual_clip", options.clip.dual, {.least = 1, .least_excluded = true});
  in.read("value_clip", options.value_clip, kPositive);
  in.read("entropy_coef", options.entropy_coef, kNotNegative);
  in.read_choice("aggregation", options.aggregation,
                 {"token_mean", "sequence_mean", "sequence_sum", "capped_sum", "token_sum"});
  in.read("critic_warmup_steps", options.critic_warmup_steps, kCountOrZero);
  in.read("filter_groups", options.filter_groups);
  in.read("max_rounds", options.max_rounds, {.least = 1, .most = 1000});
  in.read("overlong_buffer", options.overlong_buffer, kCountOrZero);
  in.read("overlong_penalty", options.overlong_penalty, kNotNegative);
  in.read_choice("importance_sampling", options.importance.level,
                 {"auto", "none", "token", "sequence"});
  in.read("importance_limit", options.importance.limit, {.least = 1, .most = 1e6});
  in.read_choice("importance_overflow", options.importance.overflow, {"truncate", "mask"});
  in.read("beta", options.beta, kPositive);
  return options;
}

detail::Registry<OptionsReader>& algorithms() {
  static detail::Registry<OptionsReader> registry = [] {
    detail::Registry<OptionsReader> built_in("algorithm");
    for (size_t i = 0; i < algorithm_names().size(); ++i) {
      built_in.add(algorithm_names()[i], [i](Section& in) {
        return read_built_in(in, AlgorithmOptions::defaults_of(static_cast<Algorithm>(i)));
      });
    }
    return built_in;
  }();
  return registry;
}

/// A role's name becomes a key of the job, a folder of a checkpoint and a prefix of metrics.
void check_declaration(const RegisteredAlgorithm& algorithm) {
  const auto expect = [&](bool holds, const std::string& rule) {
    require(holds, "the algorithm '", algorithm.name, "' is declared wrongly: ", rule);
  };
  const std::vector<RoleSpec>& roles = algorithm.roles;
  expect(
      !roles.empty() && roles[0].name == kPolicyRole && roles[0].trained && !roles[0].training_only,
      "its first role must be 'policy', trained, and not training_only");
  const bool samples = algorithm.examples == ExampleKind::kPrompts;
  expect(!samples || roles[0].head == HeadKind::kLanguage,
         "a policy that answers prompts needs a language head");
  expect(samples || !(algorithm.uses_rewards || algorithm.reports_rewards),
         "rewards score only responses to prompts");
  std::set<std::string> taken = {"rollout"};
  for (const RoleSpec& role : roles) {
    expect(!role.name.empty() && role.name.find_first_not_of(
                                     "abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos,
           "the role '" + role.name + "' needs a name of lower-case letters, digits and _");
    expect(taken.insert(role.name).second, "the role name '" + role.name + "' is taken");
    expect(role.name != kReferenceRole || (!role.trained && role.head == HeadKind::kLanguage),
           "the role 'reference' must be a frozen language model");
    expect(role.name != kCriticRole || role.trained, "the role 'critic' must be trained");
  }
}

}  // namespace

void register_algorithm(const std::string& name, AlgorithmReader read) {
  algorithms().add(name, [name, read = std::move(read)](Section& in) {
    const AlgorithmFactory create = read(in);
    const std::unique_ptr<TrainingAlgorithm> algorithm = create();
    const RegisteredAlgorithm declared{name,
                                       create,
                                       algorithm->examples(),
                                       algorithm->uses_rewards(),
                                       algorithm->roles(),
                                       algorithm->reports_rewards()};
    check_declaration(declared);
    return AlgorithmOptions{.name = Algorithm::kRegistered, .registered = declared};
  });
}

void register_policy_loss(const std::string& name, AlgorithmOptions defaults,
                          PolicyLossReader read) {
  require(defaults.name < Algorithm::kSft, "the loss '", name,
          "' needs the defaults of an RL algorithm");
  defaults.variant = name;
  algorithms().add(name, [defaults = std::move(defaults), read = std::move(read)](Section& in) {
    AlgorithmOptions options = read_built_in(in, defaults);
    options.policy_loss = read(in);
    return options;
  });
}

AlgorithmOptions read_algorithm(Section& in) {
  std::string name = AlgorithmOptions().word();
  in.read_word("name", name, algorithms().names());
  return (*algorithms().find(name))(in);
}

}  // namespace ebb
