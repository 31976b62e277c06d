#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace ebb {

/// Randomness without state: a value depends only on the path of labels that leads to it, never
/// on batch sizes, ranks or the order of work. The same code runs in GPU kernels.
struct RandomKey {
  uint64_t bits = 0;

  /// The key whose position 0 is this one's position `count`.
  constexpr RandomKey skip(uint64_t count) const { return {bits + count * 0x9E3779B97F4A7C15}; }

  /// SplitMix64's output for this key as the seed, at position `index`.
  constexpr RandomKey at(uint64_t index) const {
    uint64_t mixed = skip(index + 1).bits;
    mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB;
    return {mixed ^ (mixed >> 31)};
  }

  constexpr RandomKey at(std::string_view label) const {
    RandomKey key = at(label.size());
    for (const char letter : label) key = key.at(static_cast<unsigned char>(letter));
    return key;
  }

  /// A number in (0, 1), with the finest steps near 0. Values that would round to 1 become the
  /// largest float below it.
  constexpr float uniform() const {
    const float value = (static_cast<float>(static_cast<uint32_t>(bits >> 32)) + 0.5F) * 0x1p-32F;
    return value < 1 ? value : 1 - 0x1p-24F;
  }

  constexpr int64_t below(int64_t limit) const {
    return static_cast<int64_t>(bits % static_cast<uint64_t>(limit));
  }
};

/// 0 to count - 1 in a random order.
inline std::vector<int64_t> permutation(int64_t count, RandomKey key) {
  std::vector<int64_t> order(count);
  for (int64_t i = 0; i < count; ++i) {
    order[i] = i;
    std::swap(order[i], order[key.at(i).below(i + 1)]);
  }
  return order;
}

}  // namespace ebb
