// Times each kernel of Gated DeltaNet, with the heads of Qwen3.5-4B. It prints a JSON line for each
// shape, in microseconds, which benchmarks/fla_peer.py reads.
#include <numeric>

#include "benchmarks/gpu.h"
#include "kernels/cuda/delta_net.h"

namespace ebb {
namespace {

using namespace cuda::detail;

constexpr int kKeyHeads = 16;
constexpr int kValueHeads = 32;
constexpr int64_t kValueWidth = int64_t{kValueHeads} * kDeltaHeadSize;
constexpr int64_t kChannels = int64_t{2} * kKeyHeads * kDeltaHeadSize + kValueWidth;
constexpr int64_t kInputWidth = kChannels + kValueWidth + int64_t{2} * kValueHeads;
constexpr int64_t kStateSize = kValueWidth * kDeltaHeadSize;
constexpr int kNormBlocks = 1024;

DeltaLayer random_layer(Gpu& gpu, int64_t tokens) {
  return {kKeyHeads,
          kValueHeads,
          1e-6F,
          gpu.random<uint16_t>(tokens * kInputWidth),
          gpu.random<uint16_t>(kChannels * kDeltaConvolution),
          gpu.random<uint16_t>(kDeltaHeadSize)};
}

/// `length` is a whole number of chunks.
void time_packed(int sequences, int length) {
  std::vector<DeltaChunk> list;
  std::vector<DeltaScan> scans;
  for (int i = 0; i < sequences; ++i) {
    scans.push_back({static_cast<int>(list.size()), length / kDeltaChunkTokens, 0, 0, -1});
    for (int before = 0; before < length; before += kDeltaChunkTokens) {
      list.push_back(
          {i * length + before, kDeltaChunkTokens, i, before, length - before - kDeltaChunkTokens});
    }
  }
  Gpu gpu;
  void* stream = gpu.launch().stream;
  const int64_t tokens = int64_t{sequences} * length;
  const int64_t gates = tokens * kValueHeads;
  const int64_t histories = kChannels * sequences * (kDeltaConvolution - 1);
  const auto halves = [&](int64_t count) { return gpu.random<uint16_t>(count); };
  const DeltaLayer layer = random_layer(gpu, tokens);
  const DeltaChunks chunks{static_cast<int>(list.size()),
                           gpu.upload(list),
                           halves(histories),
                           gpu.upload(std::vector(gates, -0.05F)),
                           gpu.upload(std::vector(gates, 0.5F)),
                           halves(tokens * kChannels),
                           gpu.empty<float>(gates * kDeltaChunkGates),
                           halves(gates * 2 * kDeltaChunkTokens)};
  const auto saving_scans = [&] {
    return DeltaScans{sequences,
                      gpu.upload(scans),
                      nullptr,
                      halves(tokens * kValueWidth),
                      halves(tokens * kValueWidth),
                      halves(chunks.count * kStateSize)};
  };
  const DeltaScans forward = saving_scans();
  const DeltaScans backward = saving_scans();
  const DeltaScans plain{sequences, forward.scans, nullptr, forward.out};
  void* out = halves(tokens * kValueWidth);
  const DeltaGrads grads{halves(tokens * kInputWidth),
                         halves(tokens * kChannels),
                         gpu.empty<float>(gates),
                         gpu.empty<float>(gates),
                         gpu.empty<float>(histories),
                         gpu.empty<float>(chunks.count * kChannels * kDeltaConvolution),
                         gpu.empty<float>(int64_t{kNormBlocks} * kDeltaHeadSize),
                         kNormBlocks};

  std::printf(R"({"sequences": %d, "length": %d)", sequences, length);
  const auto report = [&](const char* name, const std::function<void(int)>& call) {
    std::printf(R"(, "%s": %.1f)", name, gpu.time_graph(call));
  };
  report("convolve", [&](int) { delta_convolve(stream, layer, chunks); });
  report("matrices", [&](int) { delta_chunk_matrices(stream, layer, chunks); });
  report("scan", [&](int) { delta_scan(stream, layer, chunks, plain); });
  report("norm", [&](int) { delta_gated_norm(stream, layer, tokens, forward.out, out); });
  report("saving_scan", [&](int) { delta_scan(stream, layer, chunks, forward); });
  report("norm_backward", [&](int) {
    delta_gated_norm_backward(stream, layer, tokens, forward.out, out, backward.out, grads);
  });
  report("scan_backward", [&](int) { delta_scan_backward(stream, layer, chunks, backward); });
  report("chunk_grads",
         [&](int) { delta_chunk_grads(stream, layer, chunks, forward, backward, grads); });
  report("convolve_backward", [&](int) { delta_convolve_backward(stream, layer, chunks, grads); });
  std::printf("}\n");
}

void time_step(int rows) {
  Gpu gpu;
  const int64_t copies =
      std::max<int64_t>(kInputBytes / (rows * kStateSize * int64_t{sizeof(float)}), 1);
  std::vector<int64_t> slots(copies * rows);
  std::iota(slots.begin(), slots.end(), 1);
  const DeltaLayer layer = random_layer(gpu, rows);
  const DeltaStepArgs args{
      rows,
      gpu.random<uint16_t>(kValueHeads),
      gpu.random<uint16_t>(kValueHeads),
      gpu.upload(slots),
      gpu.random<float>((slots.back() + 1) * kStateSize),
      gpu.random<uint16_t>((slots.back() + 1) * kChannels * (kDeltaConvolution - 1)),
      gpu.empty<uint16_t>(rows * kValueWidth)};
  const double step = gpu.time_graph([&](int index) {
    DeltaStepArgs own = args;
    own.slots += index % copies * rows;
    delta_step(gpu.launch().stream, layer, own);
  });
  std::printf("{\"rows\": %d, \"step\": %.1f}\n", rows, step);
}

}  // namespace
}  // namespace ebb

int main() {
  return ebb::run_benchmark([](const cudaDeviceProp&) {
    for (const int sequences : {32, 4, 1}) ebb::time_packed(sequences, 16384 / sequences);
    for (const int rows : {256, 8}) ebb::time_step(rows);
  });
}
