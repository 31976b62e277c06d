#include "optim/state_piece.h"

#include "core/error.h"
#include "kernels/cuda/compact_state.h"

namespace ebb::detail {
namespace {

using cuda::detail::kMomentBlock;

constexpr int64_t kScaleBytes = sizeof(int32_t);
constexpr int64_t kStreamedBytes = 12;  // What a StateStreamer holds for each element of a piece.

/// Blocks follow a parameter's own elements, wherever it lies in its bucket and whoever owns them.
int64_t place_in_parameter(const Slot& slot, int64_t element) {
  return element - slot.range.begin + slot.parameter->shard_begin;
}

Tensor part_if_defined(const Tensor& flat, Range range) {
  return flat.defined() ? part_of(flat, range) : flat;
}

}  // namespace

// A slot can have an incomplete block at either end, so each gets two scales to spare.
int64_t moment_bytes(MomentPrecision precision, int64_t elements, int64_t slots) {
  if (precision == MomentPrecision::kFp32) return 2 * elements * dtype_bytes(at::kFloat);
  if (precision == MomentPrecision::kBf16) return 2 * elements * dtype_bytes(at::kBFloat16);
  return round_up(2 * elements, kScaleBytes) + (elements / kMomentBlock + 2 * slots) * kScaleBytes;
}

StatePieces::StatePieces(const Bucket& bucket, Range owned, const Tensor& main_weights,
                         const Tensor& moments, StateAccess access)
    : bucket_(bucket),
      owned_(owned),
      access_(access),
      main_weights_(access.main_weights != StateAccess::kNone ? main_weights : Tensor()) {
  if (access.moments == StateAccess::kNone) return;
  const int64_t count = owned.size();
  exp_avg_ = moments.narrow(0, 0, count);
  exp_avg_sq_ = moments.narrow(0, count, count);
  if (moments.scalar_type() != at::kByte) return;
  exp_avg_ = exp_avg_.view(at::kChar);
  scales_ = moments.slice(0, round_up(2 * count, kScaleBytes)).view(at::kInt);
}

Range StatePieces::scales_of(Range range) const {
  Range scales{INT64_MAX, 0};
  for (int64_t index = 0; index < std::ssize(bucket_.slots()); ++index) {
    const Slot& slot = bucket_.slots()[index];
    const Range part = slot.range.intersect(range);
    if (part.size() == 0) continue;
    const int64_t first = slot.range.intersect(owned_).begin;
    const auto scale_of = [&](int64_t element) {
      return (first - owned_.begin) / kMomentBlock + 2 * index +
             place_in_parameter(slot, element) / kMomentBlock -
             place_in_parameter(slot, first) / kMomentBlock;
    };
    scales = {std::min(scales.begin, scale_of(part.begin)), scale_of(part.end - 1) + 1};
  }
  return scales.size() > 0 ? scales : Range();
}

int64_t StatePieces::block_start(int64_t element) const {
  for (const Slot& slot : bucket_.slots()) {
    if (!slot.range.contains(element)) continue;
    return std::max(slot.range.begin, element - place_in_parameter(slot, element) % kMomentBlock);
  }
  return element;
}

std::vector<Tensor> StatePieces::parts_of(Range range) const {
  const Range own = range.shifted(-owned_.begin);
  std::vector<Tensor> parts = {
      part_if_defined(main_weights_, own), part_if_defined(exp_avg_, own),
      part_if_defined(exp_avg_sq_, own),
      scales_.defined() ? part_of(scales_, scales_of(range)) : Tensor(),
      access_.grads != StateAccess::kNone ? part_of(bucket_.grads(), range) : Tensor()};
  for (const Slot& slot : bucket_.slots()) {
    const Range part = slot.range.intersect(range);
    if (part.size() == 0) continue;
    parts.push_back(access_.weights != StateAccess::kNone ? slot.weight_in(part) : Tensor());
  }
  return parts;
}

void StatePieces::visit_slots(Range range, const std::vector<Tensor>& parts,
                              const Visit& visit) const {
  const int64_t first_scale = scales_.defined() ? scales_of(range).begin : 0;
  size_t next_weight = kFirstWeight;
  for (const Slot& slot : bucket_.slots()) {
    const Range part = slot.range.intersect(range);
    if (part.size() == 0) continue;
    const auto of = [&](Part kind) {
      return part_if_defined(parts[kind], part.shifted(-range.begin));
    };
    StoredMoments moments{of(kExpAvg), of(kExpAvgSq)};
    if (scales_.defined()) {
      moments.scales = part_of(parts[kScales], scales_of(part).shifted(-first_scale));
      moments.phase = place_in_parameter(slot, part.begin) % kMomentBlock;
    }
    const bool is_own_main_weight = slot.parameter->weight.scalar_type() == at::kFloat;
    visit({*slot.parameter, part.shifted(-slot.range.begin), parts[next_weight++], of(kGrads),
           is_own_main_weight ? Tensor() : of(kMainWeights), moments});
  }
}

void StatePieces::visit_in_place(Range range, const Visit& visit) const {
  visit_slots(range, parts_of(range), visit);
}

void StatePieces::stream(StateStreamer& streamer, Range range, const Visit& visit) const {
  std::vector<Tensor> parts = parts_of(range);
  std::vector<size_t> places;
  std::vector<Tensor> streamed;
  std::vector<bool> written;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i >= kScales && is_resident(parts[i])) continue;
    const StateAccess::Use use = i == kMainWeights ? access_.main_weights
                                 : i <= kScales    ? access_.moments
                                 : i == kGrads     ? access_.grads
                                                   : access_.weights;
    places.push_back(i);
    streamed.push_back(parts[i]);
    written.push_back(use == StateAccess::kWrite);
  }
  streamer.visit_parts(streamed, written, [&](const std::vector<Tensor>& on_device) {
    for (size_t i = 0; i < places.size(); ++i) parts[places[i]] = on_device[i];
    visit_slots(range, parts, visit);
  });
}

/// What is offloaded of each element. A scale counts as one byte.
int64_t StatePieces::offloaded_element_bytes() const {
  const std::vector<Tensor> all = parts_of(owned_);
  int64_t bytes = 0;
  int64_t weight_bytes = 0;
  for (size_t i = 0; i < all.size(); ++i) {
    const int64_t size = is_resident(all[i]) ? 0 : i == kScales ? 1 : all[i].element_size();
    i < kFirstWeight ? bytes += size : weight_bytes = std::max(weight_bytes, size);
  }
  return bytes + weight_bytes;
}

std::vector<Range> StatePieces::pieces(const StateStreamer* streamer, int64_t limit) const {
  if (const int64_t bytes = offloaded_element_bytes(); bytes > 0) {
    require(streamer != nullptr, "the optimizer needs state that is offloaded or freed");
    const int64_t room = streamer->piece_elements() * kStreamedBytes;
    limit = std::clamp<int64_t>(room / bytes, 1, limit);
  }
  std::vector<Range> ranges;
  for (Range range{owned_.begin, owned_.begin}; range.end < owned_.end;) {
    range = {range.end, range.end + std::min(limit, owned_.end - range.end)};
    if (scales_.defined() && range.end < owned_.end) range.end = block_start(range.end);
    require(range.size() > 0, "8-bit moments need pieces of at least ", kMomentBlock, " elements");
    ranges.push_back(range);
  }
  return ranges;
}

void StatePieces::visit_on_device(StateStreamer* streamer, int64_t limit,
                                  const Visit& visit) const {
  const bool streams = offloaded_element_bytes() > 0;
  for (const Range range : pieces(streamer, limit)) {
    streams ? stream(*streamer, range, visit) : visit_in_place(range, visit);
  }
}

std::vector<Tensor> StatePieces::streamed_moments(const StateStreamer& streamer,
                                                  int64_t limit) const {
  std::vector<Tensor> moments;
  for (const Range range : pieces(&streamer, limit)) {
    const std::vector<Tensor> parts = parts_of(range);
    for (const Part kind : {kExpAvg, kExpAvgSq, kScales}) {
      if (!is_resident(parts[kind]) && parts[kind].numel() > 0) moments.push_back(parts[kind]);
    }
  }
  return moments;
}

}  // namespace ebb::detail
