#pragma once

#include <optional>
#include <string>

#include "core/error.h"
#include "parallel/group.h"

namespace ebb::detail {

/// Why a job ends before it is done. All ranks throw it together, with the same contents.
class Stopped : public Error {
 public:
  /// If ranks have different causes, the later one in this list counts.
  enum class Cause { kFailedReward = 1, kBadRewardInput, kSignal, kDivergence };

  Stopped(Cause cause, const std::string& message) : Error(message), cause_(cause) {}

  Cause cause() const { return cause_; }

 private:
  Cause cause_;
};

/// The one way in which a job ends early, for a signal, a failed reward or divergence.
///
/// A rank that has a reason to stop does not throw, since the others would wait for it in their
/// next collective. It notes the reason and goes on, with results that mean nothing, to the next
/// `check`. There all ranks throw Stopped, which `Run` catches.
class JobStop {
 public:
  explicit JobStop(Group world) : world_(std::move(world)) {}

  /// Whether the work in progress may be abandoned. That is so from the start of a step until its
  /// first optimizer update, and in a validation. All ranks set it at the same points.
  void allow(bool allowed) { allowed_ = allowed; }

  /// Call in the handler of `error`. If the work may not be abandoned, it is rethrown.
  void fail(Stopped::Cause cause, const Error& error);

  /// See StopRelay. A pass that was left early must be followed by `check` before its results are
  /// used. Neither function runs a collective or waits for the device.
  void begin_pass(int group) const;
  bool next_iteration() const;

  /// Throws Stopped if any rank has a reason, and the work may be abandoned. It is a blocking
  /// collective of a few bytes, so it belongs where the ranks wait for each other anyway.
  void check() const;

 private:
  Group world_;
  bool allowed_ = false;
  std::optional<Stopped> failure_;
};

}  // namespace ebb::detail
