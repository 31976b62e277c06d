#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/device.h"

namespace ebb {

namespace detail {
struct AttentionSchedules;
class InvariantAttention;
}  // namespace detail

/// Packed sequences: ranges of rows that lie end to end, as `cu_seqlens` describes them.
struct Segments {
  Segments(const std::vector<int64_t>& lengths, at::Device device);

  size_t size() const { return offsets.size() - 1; }
  Tensor of(const Tensor& rows, size_t index) const {
    return rows.slice(0, offsets[index], offsets[index + 1]);
  }

  std::vector<int32_t> offsets;  ///< One more than there are segments.
  Tensor device_offsets;
  int64_t longest = 0;
};

/// The prefix of a segment that continues no other.
constexpr int64_t kNoPrefix = -1;

/// Where packed sequences begin and end. A segment may continue an earlier one, its prefix, so that
/// a prompt with several responses is computed once.
struct Boundaries : Segments {
  /// `prefixes` is empty, or has an entry for each segment. A prefix has no prefix of its own.
  Boundaries(const std::vector<int64_t>& lengths, at::Device device,
             const std::vector<int64_t>& prefixes = {});

  std::vector<int64_t> prefixes;  ///< It has an entry for each segment.

  /// The Hopper kernels read a prefix where it lies. These are their lists of work, made when a
  /// layer first needs them.
  mutable std::shared_ptr<detail::AttentionSchedules> schedules;
  mutable std::shared_ptr<detail::InvariantAttention> invariant_attention;

  /// What each segment attends to in the other kernels: a copy of its prefix's keys, and then its
  /// own.
  struct Contexts : Segments {
    Tensor tokens;  ///< The token that each row is a copy of.
    /// The reverse: token t's rows are those of `copies` from `copy_offsets[t]` on.
    Tensor copies;
    Tensor copy_offsets;
  };
  std::optional<Contexts> contexts;  ///< It is set only if some segment has a prefix.

  const Segments& keys() const {
    return contexts ? static_cast<const Segments&>(*contexts) : *this;
  }
};

}  // namespace ebb
