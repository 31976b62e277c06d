#include "kernels/delta_segments.h"

#include <set>

#include "core/arithmetic.h"
#include "kernels/cuda/delta_net.h"

namespace ebb::detail {
namespace {

using cuda::detail::DeltaChunk;
using cuda::detail::DeltaScan;
using cuda::detail::kDeltaChunkTokens;

constexpr int64_t kNoToken = -1;

/// One row of int32 for each item.
template <typename Item>
Tensor upload_items(std::vector<Item>& items, at::Device device) {
  constexpr int64_t kFields = sizeof(Item) / sizeof(int32_t);
  return upload(at::from_blob(items.data(), {std::ssize(items), kFields}, at::kInt).clone(),
                device);
}

/// The chunks of all segments, and for each segment a scan that reads and writes no state.
struct Chunking {
  explicit Chunking(const Segments& segments) {
    for (int32_t segment = 0; segment < std::ssize(segments); ++segment) {
      const int32_t length = segments.offsets[segment + 1] - segments.offsets[segment];
      lengths.push_back(length);
      scans.push_back({.first_chunk = static_cast<int32_t>(chunks.size()),
                       .chunks = static_cast<int32_t>(divide_up(length, kDeltaChunkTokens)),
                       .target = -1});
      for (int32_t before = 0; before < length; before += kDeltaChunkTokens) {
        const int32_t tokens = std::min(length - before, kDeltaChunkTokens);
        chunks.push_back({segments.offsets[segment] + before, tokens, segment, before,
                          length - before - tokens});
      }
    }
  }

  std::vector<int64_t> lengths;
  std::vector<DeltaChunk> chunks;
  std::vector<DeltaScan> scans;
};

/// The longest scans of a launch start first, so that the short ones fill its end.
std::vector<Tensor> upload_launches(std::vector<std::vector<DeltaScan>> launches,
                                    at::Device device) {
  std::vector<Tensor> uploaded;
  for (std::vector<DeltaScan>& scans : launches) {
    std::ranges::stable_sort(scans, std::greater(), &DeltaScan::chunks);
    if (!scans.empty()) uploaded.push_back(upload_items(scans, device));
  }
  return uploaded;
}

/// The last `count` tokens of each of the segments `which`, with kNoToken for those that it lacks.
std::vector<int64_t> last_tokens(const Segments& segments, const std::vector<int64_t>& which,
                                 int64_t count) {
  std::vector<int64_t> tokens;
  for (const int64_t segment : which) {
    for (int64_t back = count; back > 0; --back) {
      const int64_t token = segments.offsets[segment + 1] - back;
      tokens.push_back(segment != kNoPrefix && token >= segments.offsets[segment] ? token
                                                                                  : kNoToken);
    }
  }
  return tokens;
}

}  // namespace

DeltaSegments::DeltaSegments(const Boundaries& boundaries, int64_t history)
    : prefixes(boundaries.prefixes), history_(history) {
  const at::Device device = boundaries.device_offsets.device();
  Chunking chunking(boundaries);
  lengths = chunking.lengths;
  chunks = upload_items(chunking.chunks, device);

  std::vector<std::vector<DeltaScan>> continuations(prefixes.size());
  for (size_t i = 0; i < prefixes.size(); ++i) {
    if (prefixes[i] != kNoPrefix) continuations[prefixes[i]].push_back(chunking.scans[i]);
  }
  std::vector<std::vector<DeltaScan>> forward(2);
  std::vector<std::vector<DeltaScan>> backward(2);
  for (size_t i = 0; i < prefixes.size(); ++i) {
    if (prefixes[i] != kNoPrefix) continue;
    DeltaScan& prefix = forward[0].emplace_back(chunking.scans[i]);
    DeltaScan& prefix_backward = backward[1].emplace_back(prefix);
    if (!continuations[i].empty()) prefix.target = static_cast<int32_t>(forward_states++);
    prefix_backward.first_source = static_cast<int32_t>(backward_states);
    prefix_backward.sources = static_cast<int32_t>(continuations[i].size());
    for (const DeltaScan& scan : continuations[i]) {
      forward[1].push_back({scan.first_chunk, scan.chunks, prefix.target, 1, -1});
      backward[0].emplace_back(scan).target = static_cast<int32_t>(backward_states++);
    }
  }
  forward_launches = upload_launches(std::move(forward), device);
  backward_launches = upload_launches(std::move(backward), device);

  const std::vector<int64_t> tokens = last_tokens(boundaries, prefixes, history);
  std::set<int64_t> distinct(tokens.begin(), tokens.end());
  distinct.erase(kNoToken);
  const Tensor entries = upload(tokens, device);
  history_tokens_ = entries.clamp_min(0);
  lacks_token_ = (entries == kNoToken).unsqueeze(1);
  if (distinct.empty()) return;
  copied_tokens_ = upload(std::vector(distinct.begin(), distinct.end()), device);
  copies_ = (copied_tokens_.unsqueeze(1) == entries).to(at::kFloat);
}

DeltaSegments::DeltaSegments(const Segments& segments, const std::vector<int64_t>& slots,
                             int64_t history)
    : prefixes(segments.size(), kNoPrefix), history_(history) {
  const at::Device device = segments.device_offsets.device();
  Chunking chunking(segments);
  lengths = chunking.lengths;
  chunks = upload_items(chunking.chunks, device);
  this->slots = upload(slots, device);
  std::vector<int64_t> all;
  std::vector<int64_t> shifted;
  for (int64_t i = 0; i < std::ssize(slots); ++i) {
    DeltaScan& scan = chunking.scans[i];
    scan.first_source = scan.target = static_cast<int32_t>(slots[i]);
    scan.sources = 1;
    all.push_back(i);
    for (int64_t entry = 0; entry < history; ++entry) {
      shifted.push_back(i * history + std::min(entry + lengths[i], history - 1));
    }
  }
  forward_launches = upload_launches({chunking.scans}, device);
  const Tensor entries = upload(last_tokens(segments, all, history), device);
  history_tokens_ = entries.clamp_min(0);
  lacks_token_ = (entries == kNoToken).unsqueeze(1);
  shifted_entries_ = upload(shifted, device);
}

Tensor DeltaSegments::histories_in(const Tensor& inputs) const {
  return inputs.index_select(0, history_tokens_)
      .masked_fill(lacks_token_, 0)
      .unflatten(0, {std::ssize(lengths), history_});
}

void DeltaSegments::add_history_grads(const Tensor& grads, const Tensor& input_grads) const {
  if (!copies_.defined()) return;
  // A matmul adds the copies of a token in a fixed order, which atomics would not.
  const Tensor sums =
      copies_.mm(grads.flatten(0, 1)).add_(input_grads.index_select(0, copied_tokens_));
  input_grads.index_copy_(0, copied_tokens_, sums.to(input_grads.scalar_type()));
}

Tensor DeltaSegments::histories_after(const Tensor& histories, const Tensor& inputs) const {
  return at::where(lacks_token_, histories.flatten(0, 1).index_select(0, shifted_entries_),
                   inputs.index_select(0, history_tokens_))
      .view_as(histories);
}

}  // namespace ebb::detail
