#include "model/layers/low_rank.h"

#include "kernels/products.h"

namespace ebb {

std::optional<LowRank> LowRank::of(ModelPart& part, const std::string& name, Columns inputs,
                                   const std::vector<RowShard>& outputs) {
  if (!part.config.lora) return std::nullopt;
  const LoraConfig& lora = *part.config.lora;
  LowRank adapters;
  std::vector<RowShard> downs;
  std::vector<RowShard> ups;
  Range columns;
  Range up_rows;
  for (const RowShard& shard : outputs) {
    columns = {columns.end, columns.end + shard.rows.size()};
    const auto names_it = [&](const std::string& end) { return shard.layer.ends_with("." + end); };
    if (std::ranges::none_of(lora.targets, names_it)) continue;
    if (downs.empty() || downs.back().layer != shard.layer) {
      downs.push_back(part.copied(shard.layer, lora.rank));
      if (inputs.own.size() < inputs.whole) downs.back().copies = {};
    }
    ups.push_back(shard);
    up_rows = {up_rows.end, up_rows.end + shard.rows.size()};
    adapters.targets_.push_back(
        {columns, up_rows, Range{-lora.rank, 0}.shifted(lora.rank * std::ssize(downs))});
  }
  if (ups.empty()) return std::nullopt;
  adapters.on_ = &part.adapters_on;
  adapters.scale_ = lora.scale();
  adapters.down_ = &part.add(name, ".lora_A.weight", downs, inputs);
  adapters.up_ = &part.add(name, ".lora_B.weight", ups, Columns{lora.rank});
  return adapters;
}

Tensor LowRank::add_terms(detail::Product& product, const Tensor& x) const {
  Tensor narrow = detail::scaled_linear(x, down_->read(), scale_, product.batch_invariant);
  for (const auto& [outputs, up_rows, down_rows] : targets_) {
    product.terms.push_back(
        {part_of(narrow, down_rows, 1), part_of(up_->read(), up_rows), outputs.begin});
  }
  return narrow;
}

detail::ProductTerm LowRank::backward(const Tensor& grad, const Tensor& x,
                                      const Tensor& narrow) const {
  const Tensor grad_narrow = at::zeros_like(narrow);
  for (const auto& [outputs, up_rows, down_rows] : targets_) {
    const Tensor own = part_of(grad, outputs, 1);
    accumulate_product(part_of(up_->grad(), up_rows), own.t(), part_of(narrow, down_rows, 1));
    part_of(grad_narrow, down_rows, 1).addmm_(own, part_of(up_->read(), up_rows), 1, scale_);
  }
  accumulate_product(down_->grad(), grad_narrow.t(), x);
  return {grad_narrow, down_->read().t()};
}

Tensor LowRank::add_to(const Tensor& output, const Tensor& x) const {
  detail::Product product;
  Tensor narrow = add_terms(product, x);
  for (const detail::ProductTerm& term : product.terms) term.add_to(output);
  return narrow;
}

void LowRank::backward(const Tensor& grad, const Tensor& x, const Tensor& narrow,
                       const Tensor& grad_x) const {
  backward(grad, x, narrow).add_to(grad_x);
}

}  // namespace ebb
