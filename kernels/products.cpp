#include "kernels/products.h"

namespace ebb {

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return bias.defined() ? at::addmm(bias, x, weight.t()) : x.mm(weight.t());
}

Tensor product(const Tensor& a, const Tensor& b) { return a.mm(b); }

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
