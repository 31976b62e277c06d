// Times decode attention and the sampler on the GPU, as a decode step runs them: inside a
// CUDA graph, and on inputs that are not in the L2 cache.
#include "benchmarks/gpu.h"
#include "kernels/cuda/attention_splits.h"

namespace ebb {
namespace {

using cuda::kPageTokens;

struct Heads {
  int queries, kv, size;
};

/// A batch in the middle of a rollout. Responses' lengths are spread evenly over their range.
struct Batch {
  Heads heads;
  int prompts, samples, prompt_tokens, shortest_response, longest_response, max_new_tokens;
};

/// The pages of a batch, in which the samples of a prompt share its full pages.
struct PageTable {
  explicit PageTable(const Batch& batch)
      : width(divide_up(batch.prompt_tokens + batch.max_new_tokens, kPageTokens)) {
    const int rows = batch.prompts * batch.samples;
    const int shared = (batch.prompt_tokens - 1) / kPageTokens;
    entries.resize(rows * width);
    for (const int64_t rank : permutation(rows, {})) {
      const int64_t row = std::ssize(positions);
      const int64_t tokens = batch.prompt_tokens + batch.shortest_response +
                             (batch.longest_response - batch.shortest_response) * rank / rows;
      positions.push_back(tokens - 1);
      for (int64_t page = 0; page < divide_up(tokens, kPageTokens); ++page) {
        const bool reused = row % batch.samples > 0 && page < shared;
        entries[row * width + page] = reused ? entries[(row - 1) * width + page] : pages++;
      }
    }
  }

  int64_t width;
  int64_t pages = 0;
  std::vector<int64_t> entries;
  std::vector<int64_t> positions;
};

void time_attention(const Batch& batch) {
  Gpu gpu;
  const auto [heads, kv_heads, head_size] = batch.heads;
  const int rows = batch.prompts * batch.samples;
  const PageTable table(batch);
  const int64_t elements = table.pages * kPageTokens * 2 * kv_heads * head_size;
  const int64_t layers = divide_up(kInputBytes, elements * kElementBytes);
  auto* caches = gpu.random<uint16_t>(layers * elements);
  const int max_splits = detail::max_attention_splits(table.width);
  cuda::PagedAttentionArgs args{
      .rows = rows,
      .heads = heads,
      .kv_heads = kv_heads,
      .head_size = head_size,
      .qkv = gpu.random<uint16_t>(rows * (heads + 2 * kv_heads) * head_size),
      .cos_sin = gpu.random<float>(rows * head_size, 0.7F),
      .page_table = gpu.upload(table.entries),
      .table_stride = table.width,
      .positions = gpu.upload(table.positions),
      .out = gpu.empty<uint16_t>(rows * heads * head_size),
      .workspace =
          gpu.empty<float>(rows * detail::attention_workspace_floats(heads, head_size, max_splits)),
      .max_splits = max_splits};
  const double time = gpu.microseconds([&](int index) {
    args.cache = caches + index % layers * elements;
    cuda::paged_attention(gpu.launch(), args);
  });
  std::printf(
      "attention %2d/%d x %3d, %3d x %2d rows, %4d + %4d to %5d tokens: %7.1f us %5.0f GB/s\n",
      heads, kv_heads, head_size, batch.prompts, batch.samples, batch.prompt_tokens,
      batch.shortest_response, batch.longest_response, time,
      static_cast<double>(elements * kElementBytes) / time / 1e3);
}

/// Logits with a standard deviation of 1 are as flat as a random model's. With 4, a few hundred
/// tokens have most of the probability.
void time_sampler(int rows, float deviation, int top_k, float top_p) {
  constexpr int kVocabSize = 151936;
  Gpu gpu;
  const int64_t elements = int64_t{rows} * kVocabSize;
  const int64_t copies = divide_up(kInputBytes, elements * int64_t{sizeof(float)});
  const auto* logits = gpu.random<float>(copies * elements, deviation);
  const int64_t* keys = gpu.upload(permutation(rows, {}));
  cuda::SampleArgs args{.top_k = top_k,
                        .top_p = top_p,
                        .keys = keys,
                        .positions = keys,
                        .tokens = gpu.empty<int64_t>(rows),
                        .logprobs = gpu.empty<float>(rows),
                        .leads = gpu.empty<float>(rows)};
  const double time = gpu.microseconds([&](int index) {
    args.logits = logits + index % copies * elements;
    cuda::sample(gpu.launch(cuda::Dtype::kFloat32), {rows, kVocabSize, kVocabSize, 1}, args);
  });
  std::printf("sampler %3d rows, std %.0f, top-k %4d, top-p %.2f: %7.1f us\n", rows, deviation,
              top_k, top_p, time);
}

void time_all(const cudaDeviceProp& /*card*/) {
  std::printf("GB/s counts a shared page once.\n");
  constexpr Heads kSmall{14, 2, 64};    // Qwen2.5-0.5B
  constexpr Heads kMedium{12, 2, 128};  // Qwen2.5-1.5B
  constexpr Heads kLarge{32, 8, 128};   // Qwen3-8B
  for (const Heads heads : {kSmall, kMedium, kLarge}) {
    for (const int tokens : {32, 250, 500})
      time_attention({heads, 32, 8, 128, tokens, tokens, 512});
    for (const int tokens : {32, 200, 1000, 8000}) {
      time_attention({heads, 1, 8, 128, tokens, tokens, 8192});
    }
    time_attention({heads, 16, 8, 128, 256, 8192, 8192});
    time_attention({heads, 8, 8, 8192, 120, 120, 256});
  }
  for (const auto& [rows, deviation] : {std::pair{256, 1.0F}, {256, 4.0F}, {8, 4.0F}}) {
    for (const auto& [top_k, top_p] :
         {std::pair{0, 1.0F}, {20, 1.0F}, {20, 0.95F}, {1000, 0.95F}, {0, 0.95F}}) {
      time_sampler(rows, deviation, top_k, top_p);
    }
  }
}

}  // namespace
}  // namespace ebb

int main() { return ebb::run_benchmark(ebb::time_all); }
