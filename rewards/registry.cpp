#include "rewards/registry.h"

#include "core/registry.h"

namespace ebb {
namespace {

using Kind = RuleOptions::Kind;
using RuleReader = std::function<RuleOptions(Section&)>;

const std::string kNoRule = "none";

RuleOptions read_built_in(Section& in, Kind kind) {
  RuleOptions rule{.kind = kind};
  if (kind == Kind::kLength) in.read("target", rule.target, bounds::kCountOrZero);
  if (kind == Kind::kPattern) in.read("pattern", rule.pattern);
  if (kind == Kind::kGsm8k) in.read("window", rule.window, bounds::kCountOrZero);
  return rule;
}

detail::Registry<RuleReader>& rules() {
  static detail::Registry<RuleReader> registry = [] {
    detail::Registry<RuleReader> built_in("reward");
    const auto add = [&](const char* name, Kind kind) {
      built_in.add(name, [kind](Section& in) { return read_built_in(in, kind); });
    };
    add("length", Kind::kLength);
    add("gsm8k", Kind::kGsm8k);
    add("boxed", Kind::kBoxed);
    add("exact", Kind::kExact);
    add("pattern", Kind::kPattern);
    add("math", Kind::kMath);
    built_in.add(kNoRule, nullptr);
    return built_in;
  }();
  return registry;
}

}  // namespace

void register_reward(const std::string& name, RewardReader read) {
  rules().add(name, [read = std::move(read)](Section& in) {
    return RuleOptions{.kind = Kind::kRegistered, .create = read(in)};
  });
}

std::string read_rule_name(Section& in) {
  std::string name = kNoRule;
  in.read_word("rule", name, rules().names());
  return name == kNoRule ? "" : name;
}

RuleOptions read_rule(Section& in, const std::string& name) { return (*rules().find(name))(in); }

}  // namespace ebb
