// Attention of one new token per row over a paged KV cache, in the manner of Flash-Decoding. A
// row's pages are cut into splits, one warp attends over each, and a second kernel merges their
// results in order. The splits depend only on the row's own length, so its bits do not depend on
// the batch.
//
// The cost is reading the cache, so a page is copied to shared memory once for all who need it. The
// query heads of a KV head are one side of a tensor-core matmul. The warps of a block take the same
// split of neighbouring rows, and those whose pages are the same, as in a shared prompt, form a
// team: each copies a part of the pages, and all read them all.
//
// The same kernel rotates the new token, and appends its key and value to the cache.
#include "kernels/cuda/fp8_pages.cuh"
#include "kernels/cuda/page_softmax.cuh"
#include "kernels/cuda/start.cuh"

namespace ebb::cuda {
namespace {

using namespace detail;

constexpr int kBlockRows = 4;
constexpr int kHeadTile = 8;
constexpr int kEnoughBlocks = 2048;
constexpr int kMergeThreads = 128;
constexpr int kMergeBatch = 8;

/// The pages that a warp has room for in shared memory.
template <int kHeadSize>
constexpr int kStagesOf = kHeadSize <= 128 ? 2 : 1;

/// One of the heads of the row's new token.
template <typename T>
__device__ const T* new_head(const PagedAttentionArgs& args, int row, int head) {
  return static_cast<const T*>(args.qkv) +
         (int64_t{row} * (args.heads + 2 * args.kv_heads) + head) * args.head_size;
}

/// Two neighbouring columns of a head's first half in x, and their twins in its second half in y.
/// They are rotated, unless `cos_sin` is null.
template <typename T, int kHeadSize>
__device__ uint2 load_rotated(const T* head, const float* cos_sin, int column) {
  const auto low = *reinterpret_cast<const Pack<T, 2>*>(head + column);
  const auto high = *reinterpret_cast<const Pack<T, 2>*>(head + column + kHeadSize / 2);
  float2 cos{1, 1};
  float2 sin{0, 0};
  if (cos_sin != nullptr) {
    cos = *reinterpret_cast<const float2*>(cos_sin + column);
    sin = *reinterpret_cast<const float2*>(cos_sin + column + kHeadSize / 2);
  }
  const float2 first = rotate_pair({low[0], high[0]}, cos.x, sin.x);
  const float2 second = rotate_pair({low[1], high[1]}, cos.y, sin.y);
  return {pack_pair<T>(first.x, second.x), pack_pair<T>(first.y, second.y)};
}

/// The warps of a block that attend over the same pages.
struct Team {
  int first_warp;
  int size;

  /// All warps of the block must call this together, and it is a barrier for them.
  __device__ static Team form(bool joins_previous_warp) {
    // Warp w votes with 2^w of its lanes, so the count of the votes has a bit for each warp.
    const int warp = threadIdx.x / kWarp;
    const unsigned leaders =
        ~__syncthreads_count(joins_previous_warp && threadIdx.x % kWarp < 1U << warp);
    const int first = 31 - __clz(leaders & ((2 << warp) - 1));
    return {first, __ffs(leaders >> (first + 1))};
  }

  __device__ void sync() const {
    static_assert(kBlockRows == 4, "Only then do two barriers serve all teams of several warps");
    if (size == 1) {
      __syncwarp();
    } else if (first_warp < 2) {
      asm volatile("bar.sync 1, %0;" : : "r"(size * kWarp) : "memory");
    } else {
      asm volatile("bar.sync 2, %0;" : : "r"(size * kWarp) : "memory");
    }
  }
};

/// The results of one query head, where `head` counts through all rows. Its columns go in fours, as
/// a lane holds them: four number i has every eighth column from i / 8 * 32 + i % 8 on.
template <typename T, int kHeadSize>
struct HeadResults {
  static constexpr int kFours = kHeadSize / 4;

  T* out;
  float4* split_outputs;     ///< [splits, kFours], not yet divided by the mass.
  float2* peaks_and_masses;  ///< [splits]
  const float* sink;

  __device__ HeadResults(const PagedAttentionArgs& args, int64_t head)
      : out(static_cast<T*>(args.out) + head * kHeadSize),
        sink(args.sinks == nullptr ? nullptr : args.sinks + head % args.heads) {
    auto* outputs = reinterpret_cast<float4*>(args.workspace);
    const int64_t all_splits = int64_t{args.rows} * args.heads * args.max_splits;
    split_outputs = outputs + head * args.max_splits * kFours;
    peaks_and_masses =
        reinterpret_cast<float2*>(outputs + all_splits * kFours) + head * args.max_splits;
  }

  __device__ void finish(int four, float4 sum, MergedSplits merged) const {
    T* first = out + four / 8 * 32 + four % 8;
    const float scale = merged.finish(sink);
    first[0] = static_cast<T>(sum.x * scale);
    first[8] = static_cast<T>(sum.y * scale);
    first[16] = static_cast<T>(sum.z * scale);
    first[24] = static_cast<T>(sum.w * scale);
  }
};

/// What one warp does for its row and its tile of query heads.
template <typename T, int kHeadSize, bool kFp8>
class RowAttention {
 public:
  using Page = SharedPage<T, kHeadSize>;
  using Softmax = OnlineSoftmax<T, kHeadSize>;
  static constexpr int kStages = kStagesOf<kHeadSize>;

  __device__ RowAttention(const PagedAttentionArgs& args, int row, int kv_head, int tile, int group)
      : args_(args),
        row_(row),
        kv_head_(kv_head),
        first_head_(kv_head * group + tile * kHeadTile),
        heads_(min(kHeadTile, group - tile * kHeadTile)),
        cache_(args, row, kv_head),
        cos_sin_(args.cos_sin == nullptr ? nullptr : args.cos_sin + row * kHeadSize) {}

  /// Whether the row before this one has the same pages for `span`.
  __device__ bool shares_pages(Span span) const {
    bool same = true;
#pragma unroll 1
    for (int page = span.first_page() + lane_; page < span.end_page(); page += kWarp) {
      same &= cache_.pages[page] == cache_.pages[page - args_.table_stride];
    }
    return __all_sync(kWholeWarp, same);
  }

  __device__ void append_new_token_in_fp8(int position) const {
#pragma unroll
    for (const bool is_value : {false, true}) {
      const T* head =
          new_head<T>(args_, row_, args_.heads + kv_head_ + (is_value ? args_.kv_heads : 0));
      uint2 pairs[(kHeadSize / 4 + kWarp - 1) / kWarp];
      int pair = lane_;
#pragma unroll
      for (uint2& own : pairs) {
        own = load_rotated<T, kHeadSize>(head, is_value ? nullptr : cos_sin_,
                                         2 * min(pair, kHeadSize / 4 - 1));
        pair += kWarp;
      }
      cache_.store(position, is_value, pairs);
    }
    __syncwarp();
  }

  __device__ void append_new_token(int position) const {
#pragma unroll
    for (int first = 0; first < kHeadSize / 4; first += kWarp) {
      const int pair = first + lane_;
      if (pair >= kHeadSize / 4) break;
      const T* key = new_head<T>(args_, row_, args_.heads + kv_head_);
      const uint2 rotated = load_rotated<T, kHeadSize>(key, cos_sin_, 2 * pair);
      const uint2 value = reinterpret_cast<const uint2*>(key + cache_.value_offset)[pair];
      T* slot = cache_.key(position);
      reinterpret_cast<uint32_t*>(slot)[pair] = rotated.x;
      reinterpret_cast<uint32_t*>(slot + kHeadSize / 2)[pair] = rotated.y;
      reinterpret_cast<uint2*>(slot + cache_.value_offset)[pair] = value;
    }
    __syncwarp();
  }

  /// Goes through `span` in rounds, in which each warp of the team brings one page.
  /// All that it does before `wait_for_inputs_shared_with_next` is independent of the new token.
  __device__ Softmax attend(Span span, Team team, bool has_new_token) const {
    extern __shared__ __align__(128) char stages[];
    const uint32_t first_stage = __cvta_generic_to_shared(stages);
    const auto stage_of = [&](int warp, unsigned round) {
      return Page{first_stage + (warp * kStages + round % kStages) * Page::kBytes};
    };
    const auto page_of = [&](int warp, int round) {
      return span.first_page() + round * team.size + warp - team.first_warp;
    };
    const int own_warp = threadIdx.x / kWarp;
    const auto look_up = [&](int round) -> unsigned {
      return cache_.pages[min(page_of(own_warp, round), span.end_page() - 1)];
    };
    const auto start_round = [&](int round, unsigned cache_page) {
      const int page = page_of(own_warp, round);
      if (page < span.end_page())
        cache_.start_copy(stage_of(own_warp, round), cache_page, page, span);
      commit_copies();
    };

    unsigned first_pages[kStages];
    for (int round = 0; round < kStages; ++round) first_pages[round] = look_up(round);
    if (has_new_token) {
      wait_for_inputs_shared_with_next();
      if constexpr (kFp8) {
        append_new_token_in_fp8(span.end - 1);
      } else {
        append_new_token(span.end - 1);
      }
    }
    for (int round = 0; round < kStages; ++round) start_round(round, first_pages[round]);
    wait_for_inputs_shared_with_next();
    typename Softmax::Queries query[1];
    load_query(query[0]);
    Softmax softmax[1];
    for (int round = 0; page_of(team.first_warp, round) < span.end_page(); ++round) {
      const unsigned next_page = look_up(round + kStages);
      wait_for_copies<kStages - 1>();
      if constexpr (kFp8) {
        if (page_of(own_warp, round) < span.end_page()) cache_.expand(stage_of(own_warp, round));
      }
      team.sync();
#pragma unroll 1
      for (int warp = team.first_warp;
           warp < team.first_warp + team.size && page_of(warp, round) < span.end_page(); ++warp) {
        Softmax::add_page(softmax, query, stage_of(warp, round), [&](int, int, int slot) {
          return span.has(page_of(warp, round) * kPageTokens + slot);
        });
      }
      team.sync();
      start_round(round + kStages, next_page);
    }
    return softmax[0];
  }

  /// A row's only split gives its output, and one of several goes to the workspace.
  __device__ void store(const Softmax& softmax, int split, bool one_of_several) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float mass = column_reduce(softmax.mass[i], Sum{});
      const int head = lane_ % 4 * 2 + i;
      if (head >= heads_) continue;
      const HeadResults<T, kHeadSize> results(args_,
                                              int64_t{row_} * args_.heads + first_head_ + head);
      if (one_of_several) {
        if (lane_ < 4) results.peaks_and_masses[split] = {softmax.peak[i], mass};
        float4* outputs = results.split_outputs + split * results.kFours + lane_ / 4;
#pragma unroll
        for (int part = 0; part < kHeadSize / 32; ++part)
          outputs[part * 8] = softmax.columns(i, part);
      } else {
#pragma unroll
        for (int part = 0; part < kHeadSize / 32; ++part) {
          results.finish(part * 8 + lane_ / 4, softmax.columns(i, part), {softmax.peak[i], mass});
        }
      }
    }
  }

 private:
  /// The last head is repeated to fill the tile.
  __device__ void load_query(uint2 (&query)[Softmax::kTiles]) const {
    const T* head = new_head<T>(args_, row_, first_head_ + min(lane_ / 4, heads_ - 1));
#pragma unroll
    for (int i = 0; i < Softmax::kTiles / 2; ++i) {
      const uint2 left = load_rotated<T, kHeadSize>(head, cos_sin_, 16 * i + lane_ % 4 * 2);
      const uint2 right = load_rotated<T, kHeadSize>(head, cos_sin_, 16 * i + lane_ % 4 * 2 + 8);
      query[i] = {left.x, right.x};
      query[i + Softmax::kTiles / 2] = {left.y, right.y};
    }
  }

  const PagedAttentionArgs& args_;
  const int lane_ = threadIdx.x % kWarp;
  int row_;
  int kv_head_;
  int first_head_;
  int heads_;
  std::conditional_t<kFp8, Fp8CachedHead<kHeadSize>, CachedHead<T>> cache_;
  const float* cos_sin_;
};

/// The grid is [tiles of query heads, blocks of rows, splits]. `group` query heads share a KV head.
template <typename T, int kHeadSize, bool kFp8>
__global__ void __launch_bounds__(kBlockRows* kWarp, kHeadSize == 64    ? 4
                                                     : kHeadSize <= 128 ? 3
                                                                        : 2)
    split_kernel(PagedAttentionArgs args, int group, bool cache_is_ready) {
  const int warp = threadIdx.x / kWarp;
  const int row = blockIdx.y * kBlockRows + warp;
  const int tiles = (group + kHeadTile - 1) / kHeadTile;
  const RowAttention<T, kHeadSize, kFp8> attention(args, row, blockIdx.x / tiles,
                                                   blockIdx.x % tiles, group);
  if (!cache_is_ready) wait_for_inputs_shared_with_next();
  const RowSplits own(args, row);
  const RowSplits previous(args, warp > 0 ? row - 1 : -1);
  int split = blockIdx.z;
  do {
    const Span span = own[split];
    const Team team =
        Team::form(!span.empty() && span == previous[split] && attention.shares_pages(span));
    const bool has_new_token = span.has(own.seen.end - 1);
    if (!span.empty()) {
      attention.store(attention.attend(span, team, has_new_token), split, own.several());
    }
    split += gridDim.z;
  } while (__syncthreads_or(!own[split].empty()));
}

/// A thread merges four columns of one head. It loads several splits before it needs the first.
template <typename T, int kHeadSize>
__global__ void __launch_bounds__(kMergeThreads) merge_kernel(PagedAttentionArgs args) {
  using Results = HeadResults<T, kHeadSize>;
  const int head = static_cast<int>(global_thread() / Results::kFours);
  const int four = static_cast<int>(global_thread() % Results::kFours);
  const Results results(args, head);
  const RowSplits row(args, head / args.heads);
  const int splits = row.several() ? (row.pages() + row.pages_each - 1) / row.pages_each : 0;
  wait_for_inputs();
  MergedSplits merged;
  float4 sum{};
  for (int first = 0; first < splits; first += kMergeBatch) {
    const float2* next_stats = results.peaks_and_masses + first;
    const float4* next_outputs = results.split_outputs + first * Results::kFours + four;
    float2 stats[kMergeBatch];
    float4 outputs[kMergeBatch];
#pragma unroll
    for (int i = 0; i < kMergeBatch; ++i) {
      stats[i] = i < splits - first ? next_stats[i] : float2{kNoScore, 0};
      outputs[i] = i < splits - first ? next_outputs[i * Results::kFours] : float4{};
    }
#pragma unroll
    for (int i = 0; i < kMergeBatch; ++i) {
      const MergedSplits::Blend blend = merged.add(stats[i].x, stats[i].y);
      sum = {blend(sum.x, outputs[i].x), blend(sum.y, outputs[i].y), blend(sum.z, outputs[i].z),
             blend(sum.w, outputs[i].w)};
    }
  }
  if (splits > 0) results.finish(four, sum, merged);
}

/// The grid is [rows, query heads].
template <typename T>
__global__ void general_kernel(PagedAttentionArgs args) {
  const int row = blockIdx.x;
  const int head = blockIdx.y;
  const CachedHead<T> cache(args, row, head / (args.heads / args.kv_heads));
  attend_by_column(
      args.head_size, new_head<T>(args, row, head), RowSplits(args, row).seen,
      [&](int token) { return cache.key(token); }, cache.value_offset,
      args.sinks == nullptr ? nullptr : args.sinks + head,
      static_cast<T*>(args.out) + (int64_t{row} * args.heads + head) * args.head_size);
}

template <typename T, bool kFp8, int kHeadSize = 64>
void start_tensor_core_kernels(Launch launch, const PagedAttentionArgs& args) {
  if constexpr (paged_attention_is_fused(Dtype::kBFloat16, kHeadSize + 32)) {
    if (args.head_size > kHeadSize)
      return start_tensor_core_kernels<T, kFp8, kHeadSize + 32>(launch, args);
  }
  constexpr int kSharedBytes = kBlockRows * kStagesOf<kHeadSize> * SharedPage<T, kHeadSize>::kBytes;
  cudaFuncSetAttribute(split_kernel<T, kHeadSize, kFp8>,
                       cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes);
  const int group = args.heads / args.kv_heads;
  dim3 blocks(args.kv_heads * divide_up(group, kHeadTile), divide_up(args.rows, kBlockRows));
  // Only the device knows the lengths, and a block that finds no split still takes time. So once
  // there are enough blocks to balance the load, each takes several splits.
  blocks.z = std::min<int64_t>(args.max_splits, divide_up(kEnoughBlocks, blocks.x * blocks.y));
  start_early(split_kernel<T, kHeadSize, kFp8>, blocks, {kBlockRows * kWarp, kSharedBytes}, launch,
              args, group, is_in_graph(launch.stream));
  if (args.max_splits == 1) return;
  const int64_t fours = int64_t{args.rows} * args.heads * HeadResults<T, kHeadSize>::kFours;
  start_early(merge_kernel<T, kHeadSize>, divide_up(fours, kMergeThreads), kMergeThreads, launch,
              args);
}

}  // namespace

void paged_attention(Launch launch, const PagedAttentionArgs& args) {
  if (args.fp8_cache) {
    require(
        launch.dtype == Dtype::kBFloat16 && paged_attention_is_fused(launch.dtype, args.head_size),
        "paged_attention: an FP8 cache needs bf16 heads of a multiple of 32 from 64 to 256");
    start_tensor_core_kernels<__nv_bfloat16, true>(launch, args);
    return require_started("paged_attention");
  }
  with_element(launch, "paged_attention", [&](auto element) {
    using T = decltype(element);
    if constexpr (sizeof(T) == 2) {
      if (paged_attention_is_fused(launch.dtype, args.head_size)) {
        return start_tensor_core_kernels<T, false>(launch, args);
      }
    }
    general_kernel<T>
        <<<dim3(args.rows, args.heads), round_up(args.head_size, kWarp), 0, stream_of(launch)>>>(
            args);
  });
}

}  // namespace ebb::cuda
