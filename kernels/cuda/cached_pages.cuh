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

/// The tokens that a row's query sees, and their splits. A row outside the batch sees none.
struct RowSplits {
  Span seen;
  int pages_each;

  __device__ RowSplits(const PagedAttentionArgs& args, int row) {
    seen.end = row >= 0 && row < args.rows ? static_cast<int>(args.positions[row]) + 1 : 0;
    seen.first = args.window > 0 ? max(0, seen.end - args.window) : 0;
    pages_each = args.workspace == nullptr ? pages() : ebb::detail::attention_split_pages(pages());
  }

  __device__ int pages() const { return seen.end_page() - seen.first_page(); }
  __device__ bool several() const { return pages() > pages_each; }

  /// Splits past the last are empty.
  __device__ Span operator[](int split) const {
    const int first = (seen.first_page() + split * pages_each) * kPageTokens;
    return {max(first, seen.first), min(first + pages_each * kPageTokens, seen.end)};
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

  /// Copies the row's page `page`, which is the cache's `cache_page`. Slots outside `span` may hold
  /// anything, NaN too, so zeros stand in for them.
  __device__ void start_copy(const CachedHead<T>& cache, unsigned cache_page, int page,
                             Span span) const {
    const unsigned lane = threadIdx.x % kWarp;
#pragma unroll
    for (int first = 0; first < kPageTokens; first += kWarp / 8) {
      const unsigned slot = first + lane / 8;
      const bool wanted = span.has(page * kPageTokens + slot);
      const T* keys = cache.key_in(cache_page, slot) + lane % 8 * 8;
#pragma unroll
      for (int chunk = 0; chunk < kChunks; chunk += 8) {
        if (kChunks % 8 != 0 && chunk + lane % 8 >= kChunks) break;
        copy_async(key(slot, lane % 8) + chunk * 16, keys + chunk * 8, wanted);
        copy_async(value(slot, lane % 8) + chunk * 16, keys + cache.value_offset + chunk * 8,
                   wanted);
      }
    }
  }
};

}  // namespace ebb::cuda::detail
