// Attention over packed sequences with the arithmetic of decode attention: the same pages, the same
// splits, and the same merge. A decode step gives each split to another warp. Here a warp goes
// through the splits of its queries in turn, and holds their merged output in a second set of sums.
//
// The columns of the matmuls are neighbouring positions of one head, where a decode step has the
// heads of one position. The warps of a block share a KV head, and copy its pages together.
#include "kernels/cuda/hopper/pipeline.cuh"
#include "kernels/cuda/invariant_attention.h"
#include "kernels/cuda/page_softmax.cuh"

namespace ebb::cuda::detail {
namespace {

using Bf16 = __nv_bfloat16;
using Args = InvariantAttentionArgs;

constexpr int kWarps = invariant_block_warps(64);
constexpr int kStagePages = 4;
constexpr int kStages = 3;

/// The place of a warp's queries. The grid counts through the KV heads, and then through the
/// blocks.
struct Place {
  __device__ Place(const Args& args, int warp)
      : run(args.blocks[blockIdx.x / args.kv_heads].run), kv_head(blockIdx.x % args.kv_heads) {
    const int queries = invariant_warp_queries(args.head_size);
    const int group = args.heads / args.kv_heads;
    const int index = args.blocks[blockIdx.x / args.kv_heads].first_warp + warp;
    head = kv_head * group + index % group;
    position = (run.position / queries + index / group) * queries;
  }

  __device__ Span positions() const { return {run.position, run.position + run.tokens}; }

  /// Queries outside the run repeat its nearest one.
  __device__ int position_of(int query) const {
    return min(max(position + query, run.position), positions().end - 1);
  }
  __device__ int64_t token_of(int query) const {
    return run.first_token + position_of(query) - run.position;
  }

  __device__ const Bf16* query(const Args& args, int index) const {
    return static_cast<const Bf16*>(args.qkv) +
           (token_of(index) * (args.heads + 2 * args.kv_heads) + head) * args.head_size;
  }
  __device__ Bf16* out(const Args& args, int index) const {
    return static_cast<Bf16*>(args.out) + (token_of(index) * args.heads + head) * args.head_size;
  }
  __device__ float& log_sum(const Args& args, int index) const {
    return args.log_sums[head * args.tokens + token_of(index)];
  }
  __device__ const float* sink(const Args& args) const {
    return args.sinks == nullptr ? nullptr : args.sinks + head;
  }
  __device__ const Bf16* key(const Args& args, int of_position) const {
    const int row =
        of_position + (of_position < run.position ? run.earlier_origin : run.own_origin);
    return static_cast<const Bf16*>(args.keys) + row * args.key_stride + kv_head * args.head_size;
  }

  QueryRun run;
  int kv_head;
  int head;
  int position;
};

/// One warp's queries.
template <int kHeadSize>
class WarpAttention {
 public:
  using Softmax = OnlineSoftmax<Bf16, kHeadSize>;
  static constexpr int kCount = invariant_warp_queries(kHeadSize) / 8;

  __device__ WarpAttention(const Args& args, const Place& place) : args_(args), place_(place) {
    const RowSplits splits(place.position_of(0), args.window);
    first_page_ = splits.first_page;
    end_page_ = place.position < place.positions().end ? splits.seen.end_page() : 0;
    pages_each_ = splits.pages_each;
    split_end_ = first_page_ + pages_each_;
#pragma unroll
    for (int own = 0; own < kCount; ++own) {
      const auto* pairs =
          reinterpret_cast<const uint32_t*>(place.query(args, 8 * own + lane() / 4));
#pragma unroll
      for (int i = 0; i < Softmax::kTiles; ++i) {
        queries_[own][i] = {pairs[8 * i + lane() % 4], pairs[8 * i + 4 + lane() % 4]};
      }
    }
  }

  __device__ void add_page(SharedPage<Bf16, kHeadSize> shared, int page) {
    if (page >= end_page_ || page < first_page_) return;
    const unsigned reach = args_.window > 0 ? args_.window : INT_MAX;
    const int to_last_query = place_.position + 8 * kCount - 1 - page * kPageTokens;
    if (page + 1 < end_page_ && static_cast<unsigned>(to_last_query) < reach) {
      Softmax::add_page(softmax_, queries_, shared, [](int, int, int) { return true; });
    } else {
      const int from_first_slot = place_.position + own_query(0, 0) - page * kPageTokens;
      Softmax::add_page(softmax_, queries_, shared, [&](int own, int i, int slot) {
        return static_cast<unsigned>(from_first_slot + 8 * own + i - slot) < reach;
      });
    }
    if (page + 1 < min(split_end_, end_page_)) return;
    merge_split();
    split_end_ += pages_each_;
  }

  __device__ void store() {
    if (end_page_ == 0) return;
#pragma unroll
    for (int own = 0; own < kCount; ++own) {
      float factor[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        MergedSplits& merged = merged_[own][i];
        factor[i] = merged.finish(place_.sink(args_));
        if (lane() < 4 && exists(own_query(own, i))) {
          place_.log_sum(args_, own_query(own, i)) = merged.peak + __log2f(merged.mass);
        }
      }
      // Once transposed, a lane has two neighbouring columns of one query.
      const int query = 8 * own + lane() / 4;
      uint32_t* out = reinterpret_cast<uint32_t*>(place_.out(args_, query)) + lane() % 4;
#pragma unroll
      for (int i = 0; i < Softmax::kTiles; ++i) {
        const float4 sum = totals_[own][i];
        const uint32_t low =
            transpose_matrix(pack_pair<Bf16>(sum.x * factor[0], sum.y * factor[1]));
        const uint32_t high =
            transpose_matrix(pack_pair<Bf16>(sum.z * factor[0], sum.w * factor[1]));
        if (exists(query)) out[8 * i] = low, out[8 * i + 4] = high;
      }
    }
  }

 private:
  __device__ static int lane() { return threadIdx.x % kWarp; }
  __device__ static int own_query(int own, int i) { return 8 * own + lane() % 4 * 2 + i; }
  __device__ bool exists(int query) const {
    return place_.positions().has(place_.position + query);
  }

  __device__ void merge_split() {
#pragma unroll
    for (int own = 0; own < kCount; ++own) {
      Softmax& split = softmax_[own];
      const auto first = merged_[own][0].add(split.peak[0], column_reduce(split.mass[0], Sum{}));
      const auto second = merged_[own][1].add(split.peak[1], column_reduce(split.mass[1], Sum{}));
#pragma unroll
      for (int i = 0; i < Softmax::kTiles; ++i) {
        float4& sum = totals_[own][i];
        const float4 added = split.output[i];
        sum = {first(sum.x, added.x), second(sum.y, added.y), first(sum.z, added.z),
               second(sum.w, added.w)};
      }
      split = {};
    }
  }

  const Args& args_;
  const Place& place_;
  int first_page_, end_page_, pages_each_, split_end_;
  typename Softmax::Queries queries_[kCount];
  Softmax softmax_[kCount];
  MergedSplits merged_[kCount][2];
  float4 totals_[kCount][Softmax::kTiles] = {};
};

template <int kHeadSize>
__global__ void __launch_bounds__(kWarps* kWarp, 1)
    attention_kernel(const __grid_constant__ Args args) {
  using Page = SharedPage<Bf16, kHeadSize>;
  static_assert(kWarps * kWarp == 4 * kStagePages * kPageTokens, "Four threads copy a token");
  const auto page_in = [](int stage, int index) {
    return Page{dynamic_shared_memory() + (stage * kStagePages + index) * Page::kBytes};
  };
  const Place place(args, warp_index());
  const RowSplits first(Place(args, 0).position_of(0), args.window);
  const Span seen{first.seen.first,
                  Place(args, kWarps - 1).position_of(invariant_warp_queries(kHeadSize) - 1) + 1};

  // Keys that no query of the block sees may not exist, so zeros stand in for them.
  const auto start_stage = [&](int stage, int first_page) {
    const int token = threadIdx.x / 4;
    const int position = first_page * kPageTokens + token;
    const Page target = page_in(stage, token / kPageTokens);
    const Bf16* key = place.key(args, seen.has(position) ? position : seen.first);
#pragma unroll
    for (int i = 0; i < Page::kChunks; i += 4) {
      const int chunk = i + threadIdx.x % 4;
      copy_async(target.key(token % kPageTokens, chunk), key + 8 * chunk, seen.has(position),
                 /*read_once=*/false);
      copy_async(target.value(token % kPageTokens, chunk),
                 key + args.kv_heads * kHeadSize + 8 * chunk, seen.has(position),
                 /*read_once=*/false);
    }
    commit_copies();
  };
  for (int stage = 0; stage + 1 < kStages; ++stage) {
    start_stage(stage, first.first_page + stage * kStagePages);
  }
  WarpAttention<kHeadSize> attention(args, place);
  for (int page = first.first_page, stage = 0; page < seen.end_page();
       page += kStagePages, stage = (stage + 1) % kStages) {
    wait_for_copies<kStages - 2>();
    __syncthreads();
    start_stage((stage + kStages - 1) % kStages, page + (kStages - 1) * kStagePages);
#pragma unroll 1
    for (int index = 0; index < kStagePages; ++index)
      attention.add_page(page_in(stage, index), page + index);
  }
  attention.store();
  wait_for_copies<0>();
}

__global__ void general_kernel(Args args) {
  const Place place(args, 0);
  const float log_sum = attend_by_column(
      args.head_size, place.query(args, 0), RowSplits(place.position, args.window).seen,
      [&](int position) { return place.key(args, position); }, args.kv_heads * args.head_size,
      place.sink(args), place.out(args, 0));
  if (threadIdx.x == 0) place.log_sum(args, 0) = log_sum;
}

template <int kHeadSize = 64>
void start_tensor_core_kernel(cudaStream_t stream, const Args& args) {
  if constexpr (paged_attention_is_fused(Dtype::kBFloat16, kHeadSize + 32)) {
    if (args.head_size > kHeadSize) return start_tensor_core_kernel<kHeadSize + 32>(stream, args);
  }
  constexpr int kSharedBytes = kStages * kStagePages * SharedPage<Bf16, kHeadSize>::kBytes;
  cudaFuncSetAttribute(attention_kernel<kHeadSize>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                       kSharedBytes);
  attention_kernel<kHeadSize>
      <<<args.block_count * args.kv_heads, kWarps * kWarp, kSharedBytes, stream>>>(args);
}

}  // namespace

void invariant_attention(void* stream, const Args& args) {
  const auto own_stream = static_cast<cudaStream_t>(stream);
  if (paged_attention_is_fused(Dtype::kBFloat16, args.head_size)) {
    start_tensor_core_kernel(own_stream, args);
  } else {
    general_kernel<<<args.block_count * args.kv_heads, round_up(args.head_size, kWarp), 0,
                     own_stream>>>(args);
  }
  require_started("invariant_attention");
}

}  // namespace ebb::cuda::detail
