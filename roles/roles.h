#pragma once

#include <deque>

#include "roles/generator.h"

namespace ebb {

/// All the models of a job on one rank, and the generator if the job samples.
class Roles {
 public:
  /// Takes the arguments of a constructor of Role. The policy is added first.
  template <typename... Arguments>
  Role& add(Arguments&&... arguments) {
    return roles_.emplace_back(std::forward<Arguments>(arguments)...);
  }

  void add_generator(const RolloutJob& rollout, const ValidationJob& validation, RandomKey seed,
                     int64_t longest_prompt) {
    generator_.emplace(policy(), rollout, validation, seed, longest_prompt);
  }

  /// Loads the roles one by one. Each is offloaded as planned before the next is loaded.
  void materialize(const RoleRuntime& runtime);

  /// Returns null if the job has no such role.
  Role* find(const std::string& name);
  Role& at(const std::string& name);
  Role& policy() { return at(kPolicyRole); }

  bool has_generator() const { return generator_.has_value(); }
  Generator& generator();

  auto begin() { return roles_.begin(); }
  auto end() { return roles_.end(); }

 private:
  std::deque<Role> roles_;
  std::optional<Generator> generator_;
};

}  // namespace ebb
