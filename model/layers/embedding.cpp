#include "model/layers/embedding.h"

#include "kernels/products.h"
#include "kernels/split_softmax.h"
#include "model/autograd.h"

namespace ebb {

Embedding::Embedding(ModelPart& part, const std::string& name, int64_t count, const Group& stages)
    : Embedding(part, name, count, part.config.hidden_size, stages) {}

Embedding::Embedding(ModelPart& part, const std::string& name, int64_t count, int64_t width,
                     const Group& stages)
    : rows_(part.grid.tensor.shard(SplitSoftmax::width(count, part.grid.tensor.size()) *
                                   part.grid.tensor.size())),
      whole_(part.grid.tensor.size() == 1),
      table_(&part.add(name, ".weight",
                       {{name, count, rows_.intersect({0, count}), stages, stages.size() > 1}},
                       Columns{width}, /*expert=*/false, rows_.size())) {}

Tensor Embedding::operator()(const Tensor& ids) const {
  const Tensor rows = whole_ ? ids : (ids - rows_.begin).clamp(0, rows_.size() - 1);
  const auto own = [elsewhere = whole_ ? Tensor() : (rows + rows_.begin != ids).unsqueeze(1)](
                       const Tensor& values) {
    return elsewhere.defined() ? values.masked_fill(elsewhere, 0) : values;
  };
  return with_backward(own(table_->read().index_select(0, rows)), Tensor(), {table_},
                       [table = table_, rows, own](const Tensor& grad) {
                         accumulate_rows(table->grad(), rows, own(grad));
                         return Tensor();
                       });
}

}  // namespace ebb
