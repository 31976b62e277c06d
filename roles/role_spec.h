#pragma once

#include <cstdint>
#include <string>

namespace ebb {

/// Every algorithm has the first of these roles. The job file knows the sections of all three.
inline constexpr const char* kPolicyRole = "policy";
inline constexpr const char* kReferenceRole = "reference";
inline constexpr const char* kCriticRole = "critic";

/// What stands on top of a transformer.
enum class HeadKind {
  kLanguage,  ///< Logits over the vocabulary: the model is a LanguageModel.
  kScalar,    ///< A value or a score for each token: the model is a ScalarModel.
};

/// A model that an algorithm asks for. Its settings are the section `models.<name>` of the job, and
/// it starts as a copy of the policy unless that section has a `path`.
struct RoleSpec {
  std::string name;
  HeadKind head = HeadKind::kLanguage;
  bool trained = false;
  /// The first steps of a job, in which the role is not updated. Its learning rate schedule starts
  /// after them.
  int64_t idle_steps = 0;
  bool training_only =
      false;                ///< Validation does not use the role, so `ebb eval` does not load it.
  bool needs_path = false;  ///< A copy of the policy would be of no use in this role.
};

}  // namespace ebb
