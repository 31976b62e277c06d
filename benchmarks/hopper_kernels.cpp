// Times the kernels that only Hopper has: attention in training, and a decode step's matmuls with
// each of their tilings.
#include "benchmarks/gpu.h"
#include "core/arithmetic.h"
#include "kernels/attention_schedule.h"
#include "kernels/decode_tiling.h"

namespace ebb {
namespace {

using namespace cuda::detail;

struct Sequences {
  int prompts, prompt_tokens, samples, response_tokens;
};

AttentionWork upload_work(Gpu& gpu, const detail::AttentionSchedule& schedule) {
  return {static_cast<int>(schedule.offsets.size()) - 1, gpu.upload(schedule.offsets),
          gpu.upload(schedule.tiles), gpu.upload(schedule.runs)};
}

void time_attention(Sequences shape, int heads, int kv_heads, int head_size, int multiprocessors) {
  detail::AttentionLayout layout{{0}, {}, heads, kv_heads, head_size};
  double pairs = 0;
  const auto add = [&](int tokens, int64_t prefix, int earlier) {
    layout.offsets.push_back(layout.offsets.back() + tokens);
    layout.prefixes.push_back(prefix);
    pairs += tokens * (earlier + tokens / 2.0);
  };
  for (int prompt = 0; prompt < shape.prompts; ++prompt) {
    const int64_t prefix = std::ssize(layout.prefixes);
    add(shape.prompt_tokens, -1, 0);
    for (int i = 0; i < shape.samples; ++i) add(shape.response_tokens, prefix, shape.prompt_tokens);
  }
  Gpu gpu;
  const int64_t tokens = layout.offsets.back();
  const int64_t qkv = tokens * (heads + 2 * kv_heads) * head_size;
  const detail::AttentionSchedule keys = schedule_key_tiles(layout, multiprocessors);
  const PackedAttentionGradArgs args{
      {tokens, heads, kv_heads, head_size, gpu.random<uint16_t>(qkv),
       gpu.empty<uint16_t>(tokens * heads * head_size), gpu.empty<float>(tokens * heads),
       upload_work(gpu, schedule_query_tiles(layout, multiprocessors))},
      gpu.random<uint16_t>(tokens * heads * head_size),
      gpu.empty<uint16_t>(qkv),
      gpu.empty<float>(tokens * heads * 2),
      upload_work(gpu, keys),
      gpu.upload(keys.merges),
      static_cast<int>(keys.merges.size()),
      gpu.empty<float>(int64_t{keys.slots} * kAttentionTileRows * 2 * head_size)};
  void* stream = gpu.launch().stream;
  const double forward = gpu.time_graph([&](int) { packed_attention(stream, args); });
  const double backward = gpu.time_graph([&](int) {
    packed_attention_query_grads(stream, args);
    packed_attention_key_grads(stream, args);
  });
  const double megaflops = 4 * pairs * heads * head_size / 1e6;
  std::printf("attention %2d/%d x %3d, %2d x (%5d + %d x %3d) tokens: %3.0f and %3.0f TFLOP/s\n",
              heads, kv_heads, head_size, shape.prompts, shape.prompt_tokens, shape.samples,
              shape.response_tokens, megaflops / forward, 2.5 * megaflops / backward);
}

/// Each matmul follows a norm, as in a decode step. With `all`, it prints every tiling's time.
void time_decode_matmul(int64_t rows, int64_t inputs, int64_t outputs, bool gated,
                        int multiprocessors, bool all) {
  Gpu gpu;
  const int64_t copies = divide_up(kInputBytes / 4, inputs * outputs * kElementBytes);
  const auto* weights = gpu.random<uint16_t>(copies * inputs * outputs);
  auto* x = gpu.random<uint16_t>(rows * inputs);
  auto* out = gpu.empty<uint16_t>(rows * std::max(inputs, outputs));
  const auto normalize = [&](int /*index*/) {
    cuda::add_norm(gpu.launch(), {rows, 896, false, 1e-6F},
                   {.x = x, .weight = weights, .normed = out, .sum = x});
  };
  const double of_norm = gpu.time_graph(normalize);
  const auto time_of = [&](DecodeTiling tiling) {
    const auto call = [&](int index) {
      normalize(index);
      const Matrix weight{weights + index % copies * inputs * outputs, outputs, inputs, inputs};
      decode_matmul(gpu.launch().stream, {{{{x, rows, inputs, inputs}, weight}}},
                    {tiling, gated ? DecodeOutput::kSwiGlu : DecodeOutput::kBFloat16, 1, out});
    };
    return gpu.time_graph(call) - of_norm;
  };
  const detail::DecodeShape shape{rows, outputs, divide_up(inputs, kMatmulBlockDepth), gated};
  std::printf("matmul %3ld x %4ld x %5ld: %5.1f us\n", rows, inputs, outputs,
              time_of(choose_decode_tiling(shape, multiprocessors)));
  for (const DecodeTiling tiling : all ? decode_tilings(shape) : std::vector<DecodeTiling>()) {
    std::printf("  tiles of %3d x %3d, %d splits, %2d stages: %5.1f us\n", tiling.rows,
                tiling.columns, tiling.splits, tiling.stages, time_of(tiling));
  }
}

void time_all(int multiprocessors, bool all_tilings) {
  time_attention({32, 640}, 14, 2, 64, multiprocessors);
  for (const Sequences shape : {Sequences{32, 640}, {4, 4096}, {1, 32768}, {1, 8191, 8, 256}}) {
    time_attention(shape, 12, 2, 128, multiprocessors);
  }
  time_attention({2, 8192}, 32, 8, 128, multiprocessors);
  for (const int64_t rows : {8, 64, 256}) {  // The layers of Qwen2.5-1.5B.
    time_decode_matmul(rows, 1536, 2048, /*gated=*/false, multiprocessors, all_tilings);
    time_decode_matmul(rows, 1536, 1536, /*gated=*/false, multiprocessors, all_tilings);
    time_decode_matmul(rows, 1536, 17920, /*gated=*/true, multiprocessors, all_tilings);
    time_decode_matmul(rows, 8960, 1536, /*gated=*/false, multiprocessors, all_tilings);
  }
}

}  // namespace
}  // namespace ebb

int main(int count, char** arguments) {
  const bool all_tilings = count > 1 && arguments[1] == std::string("--all-tilings");
  return ebb::run_benchmark([&](const cudaDeviceProp& card) {
    ebb::require(card.major == 9, "these kernels need a Hopper GPU");
    ebb::time_all(card.multiProcessorCount, all_tilings);
  });
}
