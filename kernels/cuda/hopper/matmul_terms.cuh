#pragma once

#include "kernels/cuda/hopper/wgmma.cuh"
#include "kernels/cuda/matmul.h"

namespace ebb::cuda::detail {

static_assert(kMatmulBlockDepth == kPanelColumns);

inline CUtensorMap map_of(const Matrix& matrix, int box_rows) {
  return tensor_map(matrix.data, matrix.rows, matrix.columns, matrix.stride, box_rows);
}

/// The terms of a Matmul as one long run of blocks of inputs. A term's weights read as zeros at the
/// outputs that it does not cover.
struct TermMaps {
  /// A place in the run.
  class Block {
   public:
    __device__ Block(const TermMaps& maps, int index) : maps_(maps) {
      while (index >= maps.term_blocks[term_]) index -= maps.term_blocks[term_++];
      enter_term();
      first_input = index * kMatmulBlockDepth;
    }

    __device__ void advance() {
      first_input += kMatmulBlockDepth;
      if (first_input < end_input_) return;
      term_ = min(term_ + 1, Matmul::kMaxTerms - 1);
      enter_term();
    }

    const CUtensorMap* x;
    const CUtensorMap* weight;
    int first_input;
    int first_output;

   private:
    __device__ void enter_term() {
      x = &maps_.x[term_];
      weight = &maps_.weight[term_];
      first_input = 0;
      first_output = maps_.first_output[term_];
      end_input_ = maps_.term_blocks[term_] * kMatmulBlockDepth;
    }

    const TermMaps& maps_;
    int term_ = 0;
    int end_input_;
  };

  TermMaps(const Matmul& matmul, int x_box_rows, int weight_box_rows) {
    for (int i = 0; i < matmul.term_count; ++i) {
      const MatmulTerm& term = matmul.terms[i];
      // TMA moves two neighbouring FP8 codes as one element of bf16.
      const int per_element = i == 0 && matmul.is_fp8() ? 2 : 1;
      const auto in_elements = [&](const Matrix& of) {
        return Matrix{of.data, of.rows, of.columns / per_element, of.stride / per_element};
      };
      x[i] = map_of(in_elements(term.x), x_box_rows);
      weight[i] = map_of(in_elements(term.weight), weight_box_rows);
      first_output[i] = term.first_output;
      term_blocks[i] = input_blocks(matmul, i);
      blocks += term_blocks[i];
    }
  }

  CUtensorMap x[Matmul::kMaxTerms];
  CUtensorMap weight[Matmul::kMaxTerms];
  int term_blocks[Matmul::kMaxTerms] = {};
  int first_output[Matmul::kMaxTerms] = {};
  int blocks = 0;
};

}  // namespace ebb::cuda::detail
