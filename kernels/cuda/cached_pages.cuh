#pragma once

#include "kernels/cuda/attention_splits.h"
#include "kernels/cuda/warp_matrix.cuh"

/// How decode attention finds a row's keys and values in the KV cache, and brings them to shared
/// memory.
namespace ebb::cuda::detail {

/// A run of positions in a row.
struct Span {
  int first;
  int end;

  __device__ bool operator==(Span other) const { return first == other.first && end == other.end; }
  __device__ bool empty() const { return first >= end; }
  __device__ bool has(int token) const { return token >= first && token < end; }
  __device__ int first_page() const { return static_cast<unsigned>(first) / kPageTokens; }
  __device__ int end_page() const { return (end + kPageTokens - 1U) / kPageTokens; }
};

/// The tokens that a query sees, and their splits. All the queries of one page have the same
/// splits, so a kernel that takes them together can add in the order of one that takes them singly.
struct RowSplits {
  Span seen;
  int first_page;  ///< The first that any query of the page sees.
  int pages_each;

  /// A position of -1 sees nothing.
  __device__ RowSplits(int position, int window, bool may_split = true) {
    const auto first_seen = [&](int from) { return window > 0 ? max(0, from + 1 - window) : 0; };
    seen = {first_seen(position), position + 1};
    first_page = Span{first_seen(position & ~(kPageTokens - 1))}.first_page();
    pages_each = may_split ? ebb::detail::attention_split_pages(pages()) : pages();
  }

  /// A row outside the batch sees nothing.
  __device__ RowSplits(const PagedAttentionArgs& args, int row)
      : RowSplits(row >= 0 && row < args.rows ? static_cast<int>(args.positions[row]) : -1,
                  args.window, args.workspace != nullptr) {}

  __device__ int pages() const { return seen.end_page() - first_page; }
  __device__ bool several() const { return pages() > pages_each; }

  /// Splits past the last are empty.
  __device__ Span operator[](int split) const {
    const int first = (first_page + split * pages_each) * kPageTokens;
    return {max(first, seen.first), min(first + pages_each * kPageTokens, seen.end)};
  }
};

/// A page's keys and then its values in shared memory. The 16-byte chunks of each token are
/// permuted, so that the same chunk of eight tokens lies in different banks.
template <typename T, int kHeadSize>
struct SharedPage {
  static constexpr int kChunks = kHeadSize / 8;
  static constexpr int kChunkPlaces = (kChunks + 7) / 8 * 8;  ///< The permutation is within eights.
  static constexpr int kValuesOffset = kPageTokens * kChunkPlaces * 16;
  static constexpr int kBytes = 2 * kValuesOffset;

  uint32_t address;

  __device__ uint32_t key(unsigned slot, unsigned chunk) const {
    return address + (slot * kChunkPlaces + (chunk ^ slot % 8)) * 16;
  }
  __device__ uint32_t value(unsigned slot, unsigned chunk) const {
    return key(slot, chunk) + kValuesOffset;
  }

  /// From the address of a token's chunk 0 or 1, that of the chunk an even number of `chunks`
  /// further on. It takes at most one instruction. The page must start at a multiple of 128 bytes.
  __device__ static uint32_t further(uint32_t first, unsigned chunks) {
    return (first ^ chunks % 8 * 16) + chunks / 8 * 128;
  }
};

/// One row's view of one KV head in the cache.
template <typename T>
struct CachedHead {
  T* keys;
  const int64_t* pages;
  unsigned value_offset;  ///< From a token's key to its value, and from there to the next key.

  __device__ CachedHead(const PagedAttentionArgs& args, int row, int kv_head)
      : keys(static_cast<T*>(args.cache) + kv_head * args.head_size),
        pages(args.page_table + row * args.table_stride),
        value_offset(args.kv_heads * args.head_size) {}

  __device__ T* key_in(unsigned cache_page, unsigned slot) const {
    return keys + uint64_t{cache_page * kPageTokens + slot} * (2 * value_offset);
  }
  __device__ T* key(unsigned token) const {
    return key_in(pages[token / kPageTokens], token % kPageTokens);
  }

  /// Copies the row's page `page`, which is the cache's `cache_page`. Slots outside `span` may hold
  /// anything, NaN too, so zeros stand in for them.
  template <int kHeadSize>
  __device__ void start_copy(SharedPage<T, kHeadSize> target, unsigned cache_page, int page,
                             Span span) const {
    constexpr int kChunks = SharedPage<T, kHeadSize>::kChunks;
    const unsigned lane = threadIdx.x % kWarp;
#pragma unroll
    for (int first = 0; first < kPageTokens; first += kWarp / 8) {
      const unsigned slot = first + lane / 8;
      const bool wanted = span.has(page * kPageTokens + slot);
      const T* source = key_in(cache_page, slot) + lane % 8 * 8;
#pragma unroll
      for (int chunk = 0; chunk < kChunks; chunk += 8) {
        if (kChunks % 8 != 0 && chunk + lane % 8 >= kChunks) break;
        copy_async(target.key(slot, lane % 8) + chunk * 16, source + chunk * 8, wanted);
        copy_async(target.value(slot, lane % 8) + chunk * 16, source + value_offset + chunk * 8,
                   wanted);
      }
    }
  }
};

}  // namespace ebb::cuda::detail
