#include "kernels/products.h"

#include <ATen/core/dispatch/Dispatcher.h>

namespace ebb {
namespace {

/// LibTorch gives fp32 matmuls to MKL, which is half as fast as oneDNN on processors that are not
/// Intel's. Small ones are not worth generating code for.
bool suits_onednn(const Tensor& x, const Tensor& weight) {
  return x.is_cpu() && x.scalar_type() == at::kFloat && weight.numel() >= 1 << 18 &&
         x.numel() > 0 && at::hasMKLDNN();
}

Tensor onednn_linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  static const c10::OperatorHandle operation =
      c10::Dispatcher::singleton().findSchemaOrThrow("mkldnn::_linear_pointwise", "");
  c10::Stack stack = {x,
                      weight,
                      bias.defined() ? c10::IValue(bias) : c10::IValue(),
                      "none",
                      c10::List<std::optional<at::Scalar>>(),
                      ""};
  operation.callBoxed(stack);
  return stack.front().toTensor();
}

}  // namespace

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  if (suits_onednn(x, weight)) return onednn_linear(x, weight, bias);
  return bias.defined() ? at::addmm(bias, x, weight.t()) : x.mm(weight.t());
}

void accumulate_product(const Tensor& total, const Tensor& a, const Tensor& b) {
  const at::ScalarType dtype = total.scalar_type();
  if (total.is_cuda() && a.scalar_type() != dtype) {
    Tensor out = total;
    at::addmm_out(out, total, a, b, dtype);
  } else {
    total.addmm_(a.to(dtype), b.to(dtype));
  }
}

void accumulate_rows(const Tensor& total, const Tensor& index, const Tensor& rows) {
  const Tensor addend = rows.to(total.scalar_type());
  if (total.is_cpu()) {
    total.index_add_(0, index, addend);
    return;
  }
  // On a GPU index_add_ uses atomics, and this sorts. "Unsafe" skips a range check on the host.
  Tensor out = total;
  at::_index_put_impl_(out, {index}, addend, /*accumulate=*/true, /*unsafe=*/true);
}

}  // namespace ebb
