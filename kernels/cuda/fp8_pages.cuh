#pragma once

#include "kernels/cuda/cached_pages.cuh"
#include "kernels/cuda/fp8.cuh"

/// Decode attention over an FP8 cache. A page's codes are copied to shared memory as they are, and
/// expanded to bf16 there, which is exact. All that follows is as with a 16-bit cache.
namespace ebb::cuda::detail {

/// One row's view of one KV head in the cache. A page has 32 vectors: its keys, then its values.
template <int kHeadSize>
class Fp8CachedHead {
 public:
  using Bf16 = __nv_bfloat16;
  using Page = SharedPage<Bf16, kHeadSize>;

  __device__ Fp8CachedHead(const PagedAttentionArgs& args, int row, int kv_head)
      : pages(args.page_table + row * args.table_stride),
        cache_(static_cast<uint8_t*>(args.cache)),
        kv_head_(kv_head),
        kv_heads_(args.kv_heads),
        token_bytes_(fp8_cache_token_bytes(args.kv_heads, kHeadSize)) {}

  /// Stores a token's key or value. A lane gives, for each `index`, the four columns of `pairs`:
  /// two from 2 * (lane + 32 * index) on, and their twins in the head's second half.
  template <int kCount>
  __device__ void store(unsigned token, bool is_value, const uint2 (&pairs)[kCount]) const {
    using Four = Pack<Bf16, 4>;
    const auto four = [&](int index) { return *reinterpret_cast<const Four*>(&pairs[index]); };
    uint32_t largest = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) largest = max(largest, largest_magnitude(four(i)));
    const float scale = fp8_scale(warp_reduce(largest, Max{}));
    const unsigned vector = token % kPageTokens + (is_value ? kPageTokens : 0);
    const unsigned cache_page = pages[token / kPageTokens];
    if (lane() == 0) *scale_of(cache_page, vector) = scale;
    auto* codes = reinterpret_cast<uint16_t*>(codes_of(cache_page, vector));
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int pair = i * kWarp + lane();
      if (pair >= kHeadSize / 4) break;
      const auto own = encode(four(i), 1 / scale);
      codes[pair] = reinterpret_cast<const uint16_t*>(own.values)[0];
      codes[pair + kHeadSize / 4] = reinterpret_cast<const uint16_t*>(own.values)[1];
    }
  }

  /// As `CachedHead::start_copy` does. `expand` must follow once the copies are done.
  __device__ void start_copy(Page target, unsigned cache_page, int page, Span span) const {
    const auto wanted = [&](unsigned vector) {
      return span.has(page * kPageTokens + vector % kPageTokens);
    };
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const unsigned chunk = i * kWarp + lane();
      copy_async(target.address + chunk * 16,
                 codes_of(cache_page, chunk / kChunks) + chunk % kChunks * 16,
                 wanted(chunk / kChunks));
    }
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;"
                 :
                 : "r"(staged_scale(target)), "l"(scale_of(cache_page, lane())),
                   "r"(wanted(lane()) ? 4 : 0)
                 : "memory");
  }

  /// Each lane reads what it has copied before any lane overwrites that.
  __device__ static void expand(Page page) {
    using Codes = Pack<uint16_t, 8>;
    const auto at = [](uint32_t address) { return __cvta_shared_to_generic(address); };
    Codes codes[kChunks];
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      codes[i] = static_cast<const Codes*>(at(page.address))[i * kWarp + lane()];
    }
    const float own_scale = *static_cast<const float*>(at(staged_scale(page)));
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const unsigned chunk = i * kWarp + lane();
      const float scale = __shfl_sync(kWholeWarp, own_scale, chunk / kChunks);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        float values[8];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const float2 pair = decode_pair(codes[i].values[4 * half + j]);
          values[2 * j] = pair.x * scale;
          values[2 * j + 1] = pair.y * scale;
        }
        // The values lie behind the keys, where slots from 16 on would.
        *static_cast<Pack<Bf16, 8>*>(at(page.key(chunk / kChunks, chunk % kChunks * 2 + half))) =
            Pack<Bf16, 8>::of(values);
      }
    }
  }

  const int64_t* pages;

 private:
  static constexpr int kChunks = kHeadSize / 16;  // Of 16 bytes, in a vector.

  __device__ static unsigned lane() { return threadIdx.x % kWarp; }
  __device__ static uint32_t staged_scale(Page page) {
    return page.address + Page::kValuesOffset + lane() * sizeof(float);
  }

  __device__ uint8_t* token_of(unsigned cache_page, unsigned vector) const {
    return cache_ + uint64_t{cache_page * kPageTokens + vector % kPageTokens} * token_bytes_;
  }
  __device__ unsigned head_of(unsigned vector) const {
    return kv_head_ + vector / kPageTokens * kv_heads_;
  }
  __device__ uint8_t* codes_of(unsigned cache_page, unsigned vector) const {
    return token_of(cache_page, vector) + head_of(vector) * kHeadSize;
  }
  __device__ float* scale_of(unsigned cache_page, unsigned vector) const {
    return reinterpret_cast<float*>(token_of(cache_page, vector) + 2 * kv_heads_ * kHeadSize) +
           head_of(vector);
  }

  uint8_t* cache_;
  unsigned kv_head_, kv_heads_, token_bytes_;
};

}  // namespace ebb::cuda::detail
