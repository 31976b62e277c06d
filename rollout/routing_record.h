#pragma once

#include <span>

#include "core/device.h"

namespace ebb::detail {

/// The experts that the routers have chosen for the tokens of a KV cache. It is a view of the
/// cache, [tokens, layers, experts for each token], so whoever shares a page also shares its
/// record.
class RoutingRecord {
 public:
  explicit RoutingRecord(Tensor in_pages) : in_pages_(std::move(in_pages)) {}

  bool is_kept() const { return in_pages_.defined(); }

  /// Notes one layer's choices for the tokens at `places` of the cache.
  void write(int64_t layer, const Tensor& places, const Tensor& chosen) const;

  /// The record of the first `tokens` tokens of a sequence, on the host.
  std::vector<int16_t> read(std::span<const int64_t> pages, int64_t tokens) const;

 private:
  Tensor in_pages_;
};

}  // namespace ebb::detail
