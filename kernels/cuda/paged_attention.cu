// Attention of one new token per row over a paged cache. The cost is reading the cache, so a block
// reads one KV head once for all the query heads that share it. Its warps take pages in turn, and
// keep running softmax sums that they merge at the end.
//
// The query heads are one side of a tensor-core product. Keys and values go from memory straight
// into its operands in 16-byte loads: the order of a dot product's terms, and of the output's
// columns, is free, so it is chosen to suit the loads.
//
// The same kernel rotates the new token, and appends its key and value to the cache.
#include "kernels/cuda/start.cuh"

namespace ebb::cuda {
namespace {

constexpr int kManyWarps = 8;
constexpr int kHeadTile = 8;
constexpr float kNoScore = -1e30F;

/// The cached tokens that one row's query sees, for one KV head.
template <typename T>
struct Context {
  T* keys;
  const int64_t* pages;
  int token_stride;
  int first;
  int end;

  __device__ Context(const PagedAttentionArgs& args, int row, int kv_head)
      : keys(static_cast<T*>(args.cache) + kv_head * args.head_size),
        pages(args.page_table + row * args.table_stride),
        token_stride(2 * args.kv_heads * args.head_size),
        end(static_cast<int>(args.positions[row]) + 1) {
    first = args.window > 0 ? max(0, end - args.window) : 0;
  }

  __device__ bool sees(int token) const { return token >= first && token < end; }
  __device__ T* page_keys(int page) const {
    return keys + pages[page] * kPageTokens * token_stride;
  }
  __device__ int value_offset() const { return token_stride / 2; }
};

/// Slots that a row does not see may hold anything, NaN too, so they are never read.
template <typename T>
__device__ uint4 load_if(bool wanted, const T* address) {
  return wanted ? __ldcg(reinterpret_cast<const uint4*>(address)) : uint4{};
}

/// sum += a * b, for a 16 x 16 by 16 x 8 product.
template <typename T>
__device__ void multiply(float4& sum, uint4 a, uint32_t b_low, uint32_t b_high) {
  if constexpr (std::is_same_v<T, __half>) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_low), "r"(b_high));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, "
        "{%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_low), "r"(b_high));
  }
}

template <typename T>
__device__ uint32_t pack_pair(float2 pair) {
  Pack<T, 2> pack;
  pack.set(0, pair.x);
  pack.set(1, pair.y);
  return *reinterpret_cast<const uint32_t*>(&pack);
}

/// Element `i` of two 8-element loads, side by side.
__device__ uint32_t pair_of(const uint4& first, const uint4& second, int i) {
  const auto word = [&](const uint4& load) {
    return reinterpret_cast<const uint32_t*>(&load)[i / 2];
  };
  return __byte_perm(word(first), word(second), i % 2 == 0 ? 0x5410 : 0x7632);
}

template <typename Op>
__device__ float quad_reduce(float value, Op op) {
  value = op(value, __shfl_xor_sync(kWholeWarp, value, 1));
  return op(value, __shfl_xor_sync(kWholeWarp, value, 2));
}

/// One of the heads of the row's new token.
template <typename T>
__device__ const T* new_head(const PagedAttentionArgs& args, int row, int head) {
  return static_cast<const T*>(args.qkv) +
         (int64_t{row} * (args.heads + 2 * args.kv_heads) + head) * args.head_size;
}

/// Rotates eight columns of a head's first half, from `column` on, with their twins in the second.
template <typename T>
__device__ void rotate_pair(const PagedAttentionArgs& args, int row, int column, uint4& first,
                            uint4& second) {
  if (args.cos_sin == nullptr) return;
  using Angles = Pack<float, 8>;
  const Angles* angles =
      reinterpret_cast<const Angles*>(args.cos_sin + row * args.head_size + column);
  const Angles cos = angles[0], sin = angles[args.head_size / 16];
  auto& low = reinterpret_cast<Pack<T, 8>&>(first);
  auto& high = reinterpret_cast<Pack<T, 8>&>(second);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float x = low[i];
    low.set(i, x * cos[i] - high[i] * sin[i]);
    high.set(i, high[i] * cos[i] + x * sin[i]);
  }
}

/// Has a warp's next page, if there is one, brought into the L2 cache, and returns its keys.
template <typename T, int kHeadSize>
__device__ const T* prefetch_page(const Context<T>& context, int page) {
  if (page * kPageTokens >= context.end) return nullptr;
  const T* keys = context.page_keys(page);
  const int lane = threadIdx.x % kWarp;
  const T* head = keys + lane / 2 * context.token_stride + lane % 2 * context.value_offset();
#pragma unroll
  for (int column = 0; column < kHeadSize; column += 64) {
    asm volatile("prefetch.global.L2 [%0];" : : "l"(head + column));
  }
  return keys;
}

/// For the warp that will read the last page. Some lanes take the key, and others the value.
template <typename T, int kHeadSize>
__device__ void append_new_token(const PagedAttentionArgs& args, const Context<T>& context, int row,
                                 int kv_head) {
  constexpr int kLanesEach = kHeadSize / 16;
  const int lane = threadIdx.x % kWarp;
  const bool is_value = lane >= kLanesEach;
  const int column = lane % kLanesEach * 8;
  if (lane < 2 * kLanesEach) {
    const T* source =
        new_head<T>(args, row, args.heads + is_value * args.kv_heads + kv_head) + column;
    uint4 low = load_if(true, source), high = load_if(true, source + kHeadSize / 2);
    if (!is_value) rotate_pair<T>(args, row, column, low, high);
    const int token = context.end - 1;
    T* slot = context.page_keys(token / kPageTokens) + token % kPageTokens * context.token_stride +
              is_value * context.value_offset() + column;
    *reinterpret_cast<uint4*>(slot) = low;
    *reinterpret_cast<uint4*>(slot + kHeadSize / 2) = high;
  }
  __syncwarp();
}

template <typename T, int kHeadSize, int kWarps>
__global__ void __launch_bounds__(kWarps* kWarp, kWarps == kManyWarps ? 1 : 4)
    tensor_core_kernel(PagedAttentionArgs args) {
  wait_for_inputs();
  const int row = blockIdx.x;
  const int group = args.heads / args.kv_heads;
  const int first_head = blockIdx.y * group + blockIdx.z * kHeadTile;
  const int heads = min(kHeadTile, group - static_cast<int>(blockIdx.z) * kHeadTile);
  const int warp = threadIdx.x / kWarp;
  const int quad = threadIdx.x % kWarp / 4;  // A head of the query, or a token of the keys.
  const int member = threadIdx.x % 4;
  const Context<T> context(args, row, blockIdx.y);
  const float scale = rsqrtf(kHeadSize);

  const int first_page = context.first / kPageTokens;
  const T* next_keys = prefetch_page<T, kHeadSize>(context, first_page + warp);

  uint4 query[kHeadSize / 32];
#pragma unroll
  for (int part = 0; part < kHeadSize / 32; ++part) {
    query[part] =
        load_if(quad < heads, new_head<T>(args, row, first_head + quad) + part * 32 + member * 8);
  }
  if (((context.end - 1) / kPageTokens - first_page) % kWarps == warp) {
    append_new_token<T, kHeadSize>(args, context, row, blockIdx.y);
  }
#pragma unroll
  for (int part = 0; part < kHeadSize / 64; ++part) {
    rotate_pair<T>(args, row, part * 32 + member * 8, query[part], query[part + kHeadSize / 64]);
  }

  float peak = kNoScore;
  float mass = 0;
  float4 output[kHeadSize / 16] = {};  // Transposed: two columns of heads 2 * member and the next.
  for (int page = first_page + warp; page * kPageTokens < context.end; page += kWarps) {
    const T* page_keys = next_keys;
    const auto load = [&](int slot, int offset) {
      return load_if(context.sees(page * kPageTokens + slot),
                     page_keys + slot * context.token_stride + offset);
    };
    uint4 keys[2][kHeadSize / 32];
#pragma unroll
    for (int i = 0; i < kHeadSize / 16; ++i) {
      keys[i % 2][i / 2] = load(i % 2 * 8 + quad, i / 2 * 32 + member * 8);
    }
    next_keys = prefetch_page<T, kHeadSize>(context, page + kWarps);

    float4 scores[2] = {};  // The queries fill only the first 8 rows, so only x and y count.
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int part = 0; part < kHeadSize / 32; ++part) {
        const uint4 &q = query[part], &k = keys[half][part];
        multiply<T>(scores[half], {q.x, 0, q.y, 0}, k.x, k.y);
        multiply<T>(scores[half], {q.z, 0, q.w, 0}, k.z, k.w);
      }
      const int token = page * kPageTokens + half * 8 + member * 2;
      scores[half].x = context.sees(token) ? scores[half].x * scale : kNoScore;
      scores[half].y = context.sees(token + 1) ? scores[half].y * scale : kNoScore;
    }

    // Only now, so that they can have the keys' registers.
    uint4 values[4][kHeadSize / 64];
#pragma unroll
    for (int i = 0; i < kHeadSize / 16; ++i) {
      values[i % 4][i / 4] =
          load(i % 4 / 2 * 8 + member * 2 + i % 2, context.value_offset() + i / 4 * 64 + quad * 8);
    }

    const float higher = fmaxf(
        peak, quad_reduce(fmaxf(fmaxf(scores[0].x, scores[0].y), fmaxf(scores[1].x, scores[1].y)),
                          Max{}));
    const float factor = __expf(peak - higher);
    peak = higher;
    mass *= factor;
    uint32_t shares[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float2 share{__expf(scores[half].x - peak), __expf(scores[half].y - peak)};
      mass += share.x + share.y;
      shares[half] = pack_pair<T>(share);
    }
    const float even = __shfl_sync(kWholeWarp, factor, 8 * member);
    const float odd = __shfl_sync(kWholeWarp, factor, 8 * member + 4);
#pragma unroll
    for (int i = 0; i < kHeadSize / 16; ++i) {
      const auto tokens = [&](int first, int column) {
        return pair_of(values[first][i / 4], values[first + 1][i / 4], i % 4 * 2 + column);
      };
      output[i] = {output[i].x * even, output[i].y * odd, output[i].z * even, output[i].w * odd};
      multiply<T>(output[i], {tokens(0, 0), tokens(0, 1), tokens(2, 0), tokens(2, 1)}, shares[0],
                  shares[1]);
    }
  }

  __shared__ float peaks[kWarps][kHeadTile];
  __shared__ float masses[kWarps][kHeadTile];
  __shared__ float outputs[kWarps][kHeadTile][kHeadSize + 1];
  mass = quad_reduce(mass, Sum{});
  if (member == 0) peaks[warp][quad] = peak, masses[warp][quad] = mass;
#pragma unroll
  for (int i = 0; i < kHeadSize / 16; ++i) {
    const int column = i / 4 * 64 + quad * 8 + i % 4 * 2;
    outputs[warp][2 * member][column] = output[i].x;
    outputs[warp][2 * member + 1][column] = output[i].y;
    outputs[warp][2 * member][column + 1] = output[i].z;
    outputs[warp][2 * member + 1][column + 1] = output[i].w;
  }
  __syncthreads();

  T* out = static_cast<T*>(args.out) + (int64_t{row} * args.heads + first_head) * kHeadSize;
  for (int at = threadIdx.x; at < heads * kHeadSize; at += blockDim.x) {
    const int head = at / kHeadSize;
    float highest = kNoScore;
    for (int w = 0; w < kWarps; ++w) highest = fmaxf(highest, peaks[w][head]);
    float total = 0;
    float total_mass = 0;
    for (int w = 0; w < kWarps; ++w) {
      const float factor = __expf(peaks[w][head] - highest);
      total += factor * outputs[w][head][at % kHeadSize];
      total_mass += factor * masses[w][head];
    }
    out[at] = static_cast<T>(total / total_mass);
  }
}

/// For fp32 and for other head sizes: a block to a query head, a thread to a column.
template <typename T>
__global__ void general_kernel(PagedAttentionArgs args) {
  const int row = blockIdx.x;
  const int head = blockIdx.y;
  const Context<T> context(args, row, head / (args.heads / args.kv_heads));
  const bool has_column = threadIdx.x < args.head_size;
  const auto column = [&](const T* vector) {
    return has_column ? static_cast<float>(vector[threadIdx.x]) : 0;
  };
  const float query = column(new_head<T>(args, row, head)) / sqrtf(args.head_size);
  float peak = kNoScore;
  float mass = 0;
  float output = 0;
  for (int token = context.first; token < context.end; ++token) {
    const T* key =
        context.page_keys(token / kPageTokens) + token % kPageTokens * context.token_stride;
    const float value = column(key + context.value_offset());
    const float score = block_reduce(query * column(key), Sum{});
    const float higher = fmaxf(peak, score);
    const float factor = expf(peak - higher);
    const float share = expf(score - higher);
    mass = mass * factor + share;
    output = output * factor + share * value;
    peak = higher;
  }
  T* out = static_cast<T*>(args.out) + (int64_t{row} * args.heads + head) * args.head_size;
  if (has_column) out[threadIdx.x] = static_cast<T>(output / mass);
}

template <typename T, int kHeadSize>
void start_tensor_core_kernel(Launch launch, const PagedAttentionArgs& args) {
  const dim3 blocks(args.rows, args.kv_heads, divide_up(args.heads / args.kv_heads, kHeadTile));
  // Four blocks must fit a multiprocessor's registers, or 256 rows take a second, half-empty wave.
  constexpr int kWarps = kHeadSize == 128 ? 3 : 4;
  // Few blocks need more warps each, to keep enough loads in flight.
  if (blocks.x * blocks.y * blocks.z <= 128) {
    start_early(tensor_core_kernel<T, kHeadSize, kManyWarps>, blocks, kManyWarps * kWarp, launch,
                args);
  } else {
    start_early(tensor_core_kernel<T, kHeadSize, kWarps>, blocks, kWarps * kWarp, launch, args);
  }
}

}  // namespace

void paged_attention(Launch launch, const PagedAttentionArgs& args) {
  with_element(launch, "paged_attention", [&](auto element) {
    using T = decltype(element);
    if constexpr (sizeof(T) == 2) {
      if (paged_attention_is_fused(launch.dtype, args.head_size)) {
        return args.head_size == 64 ? start_tensor_core_kernel<T, 64>(launch, args)
                                    : start_tensor_core_kernel<T, 128>(launch, args);
      }
    }
    general_kernel<T>
        <<<dim3(args.rows, args.heads), round_up(args.head_size, kWarp), 0, stream_of(launch)>>>(
            args);
  });
}

}  // namespace ebb::cuda
