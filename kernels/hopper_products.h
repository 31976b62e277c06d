#pragma once

#include <optional>

#include "kernels/cuda/matmul.h"
#include "kernels/fused_products.h"

namespace ebb::detail {

/// These describe their argument to the Hopper kernels, if those can take it: on such a GPU, in
/// bf16 or as FP8 codes, and in rows of whole 16 bytes.
std::optional<cuda::detail::Matrix> hopper_matrix(const Tensor& tensor);
std::optional<cuda::detail::Matmul> hopper_matmul(const Product& product);

/// The same product in a form that those kernels take: its sizes are padded with zeros, the outputs
/// too, and its later terms are joined into one.
Product aligned_for_hopper(Product product);

/// Whether the kernels can add to this tensor.
bool is_aligned_fp32(const Tensor& total);

/// `compute_swiglu` and its backward pass, for many rows and without a bias.
Gated swiglu_on_hopper(const cuda::detail::Matmul& matmul, at::TensorOptions options,
                       bool keeps_gate_up);
Tensor swiglu_backward_on_hopper(const cuda::detail::Matmul& matmul, const Tensor& gate_up);

}  // namespace ebb::detail
