#pragma once

#include "kernels/cuda/kernels.h"

/// The kernels of kernels/routing.h, which says what they compute.
namespace ebb::cuda::detail {

struct RoutingShape {
  int64_t tokens;
  int experts;
  int per_token;
};

void choose_experts(void* stream, RoutingShape shape, bool normalized, const float* logits,
                    int64_t* chosen, float* weights);

void sort_by_expert(void* stream, RoutingShape shape, const int64_t* chosen, int64_t* places,
                    int64_t* counts, int32_t* ends);

struct RoutedRows {
  int64_t tokens;
  int per_token;
  int width;
  const int64_t* places;
  const float* weights;  ///< Null stands for ones.
};
/// If `partners` is not null, `dots` gets the product of each token with each of its rows there.
void dispatch_rows(Launch launch, RoutedRows routed, const void* tokens, void* rows,
                   const void* partners, float* dots);
void combine_rows(Launch launch, RoutedRows routed, const void* rows, void* tokens);

}  // namespace ebb::cuda::detail
