#pragma once

#include <cstdint>

/// Matmuls in bf16 and FP8 for Hopper, with what follows them fused in. Every matrix must start at
/// a multiple of 16 bytes, and so must each of its rows. Unless a decode matmul is split, all of
/// them add a result's products in one order, so its bits do not depend on the tiling.
namespace ebb::cuda::detail {

/// A row-major matrix.
struct Matrix {
  const void* data = nullptr;
  int64_t rows = 0, columns = 0, stride = 0;
};

/// x @ weight.T, which is added to the outputs from `first_output` on.
struct MatmulTerm {
  Matrix x, weight;
  int first_output = 0;
};

/// The sum of some terms and a bias. The first term covers all the outputs, and LoRA adds the rest.
struct Matmul {
  static constexpr int kMaxTerms = 4;

  MatmulTerm terms[kMaxTerms];
  int term_count = 1;
  bool transposed = false;  ///< The weights are [inputs, outputs].
  const void* bias = nullptr;
  /// If there are groups, the rows up to `group_ends[g]` use the g-th of as many stacked weights
  /// and biases.
  int groups = 1;
  const int32_t* group_ends = nullptr;
  /// If these are set, the first term is in FP8, with a scale for each row of both its matrices. No
  /// weights are transposed then.
  const float* x_scales = nullptr;
  const float* weight_scales = nullptr;

  constexpr bool is_fp8() const { return x_scales != nullptr; }
  constexpr int64_t rows() const { return terms[0].x.rows; }
  constexpr int64_t outputs() const {
    return transposed ? terms[0].weight.columns : terms[0].weight.rows / groups;
  }
};

/// A tile's sums advance by this many inputs at a time.
constexpr int kMatmulBlockDepth = 64;

/// The blocks of a term's inputs. In FP8 a block has twice the inputs, and so the same bytes.
constexpr int64_t input_blocks(const Matmul& matmul, int term) {
  const int depth = kMatmulBlockDepth * (term == 0 && matmul.is_fp8() ? 2 : 1);
  return (matmul.terms[term].x.columns + depth - 1) / depth;
}

/// How `decode_matmul` cuts its work.
struct DecodeTiling {
  int rows;     ///< Of a tile: 64, 128, 192 or 256.
  int columns;  ///< A multiple of 16, up to 192. With 256 rows it is at most 144.
  int splits;   ///< The blocks that divide a tile's inputs: up to 8, and 1 with SwiGLU.
  int stages;   ///< The blocks of inputs that shared memory holds: 2 to 32.
};

enum class DecodeOutput { kBFloat16, kFloat32, kSwiGlu };

struct DecodeMatmulArgs {
  DecodeTiling tiling;
  DecodeOutput output;
  float scale;  ///< It applies to the bias too.
  void* out;
  bool weights_are_new = false;  ///< The kernels just before it have written them.
};
/// For few rows, without groups or transposed weights. Inside a CUDA graph it reads the weights
/// before earlier kernels have ended, unless they are new.
void decode_matmul(void* stream, const Matmul& matmul, const DecodeMatmulArgs& args);

// The rest are for many rows. Without groups, two blocks work on a tile of this size at a time.
constexpr int kPairRows = 256;
constexpr int kTileColumns = 192;

void matmul(void* stream, const Matmul& matmul, void* out);

/// It takes no bias. `gate_up`, the matmul's own result, may be null.
void matmul_swiglu(void* stream, const Matmul& matmul, void* gate_up, void* out);

/// The matmul, in FP8 or with transposed weights, gives the gradient of SwiGLU's output.
void matmul_swiglu_backward(void* stream, const Matmul& matmul, const void* gate_up,
                            void* grad_gate_up);

/// total += the matmul, which has one term, in FP8.
void accumulate_fp8(void* stream, const Matmul& matmul, float* total);

/// total[g] += grad[rows of g].T @ x[rows of g]
void accumulate_grouped(void* stream, Matrix grad, Matrix x, int groups, const int32_t* group_ends,
                        float* total);

/// The language head reduces the logits to statistics in tiles of kTileColumns tokens.
struct HeadArgs {
  int64_t rows;
  int width;  ///< Of `shares`. The matmul's outputs are the first `vocab_size` of these columns.
  int vocab_size;
  float inverse_temperature;
  const int64_t* targets;
  float* tiles;  ///< Room for [rows, tiles of the vocabulary, 4].
  /// These two are only for a backward pass, and may be null. They are [rows, width] and [rows].
  void* shares;
  float* target_logits;
  /// Unless it is null, it gets the logits, [rows, width]. Only `merge_head_tiles` then reads the
  /// targets, so they can be sampled from those logits.
  float* logits = nullptr;
};
/// The two halves of scoring, in their order.
void reduce_head_tiles(void* stream, const Matmul& matmul, const HeadArgs& args);
void merge_head_tiles(void* stream, const HeadArgs& args, float* logprob, float* entropy,
                      float* log_sum);

struct HeadGradArgs {
  const float *logprob, *entropy, *log_sum;
  const float* grad_logprob;
  const float* grad_entropy;  ///< It may be null. Only then are there `row_factors`.
  float* row_factors;
};
/// Turns `args.shares` into the gradient of the logits, over the row's factor.
void score_head_backward(void* stream, const HeadArgs& args, const HeadGradArgs& grads);

struct HeadSampleArgs {
  float inverse_temperature;
  const int64_t* keys;
  const int64_t* positions;
  float* log_masses;  ///< Room for one value for each tile of the sampler, in whole kTileColumns.
  int64_t* tokens;
  float* logprobs;
};
/// The matmul has one term, whose outputs are the ids that have a token.
void sample_head(void* stream, const Matmul& matmul, const HeadSampleArgs& args);

}  // namespace ebb::cuda::detail
