#include "model/model_part.h"

#include "kernels/split_softmax.h"

namespace ebb {

int64_t ModelPart::add_slices(const std::string& suffix, const std::vector<RowShard>& shards,
                              std::optional<Columns> columns) {
  int64_t rows = 0;
  for (const RowShard& shard : shards) {
    slices.push_back({.layer = shard.layer,
                      .suffix = suffix,
                      .whole_shape = {shard.whole_rows},
                      .rows = shard.rows,
                      .columns = columns ? columns->own : Range{0, 1},
                      .copies = shard.copies,
                      .across_stages = shard.across_stages,
                      .first_row = rows});
    if (columns) slices.back().whole_shape.push_back(columns->whole);
    rows += shard.rows.size();
  }
  return rows;
}

Parameter& ModelPart::add(const std::string& name, const std::string& suffix,
                          const std::vector<RowShard>& shards, std::optional<Columns> columns,
                          bool expert, int64_t least_rows) {
  const size_t first = slices.size();
  std::vector<int64_t> shape = {std::max(add_slices(suffix, shards, columns), least_rows)};
  if (columns) shape.push_back(columns->own.size());
  Parameter& parameter =
      parameters.add(name + suffix, shape,
                     {.decays = columns.has_value(),
                      .trainable = !config.lora || slices.back().is_adapter() || name == "score",
                      .expert = expert});
  for (size_t i = first; i < slices.size(); ++i) slices[i].parameter = &parameter;
  return parameter;
}

Parameter& ModelPart::add_in_fp8(const std::string& name, const std::vector<RowShard>& shards,
                                 Columns columns, bool expert) {
  const size_t first = slices.size();
  const int64_t rows = add_slices(".weight", shards, columns);
  const ParameterTraits traits{.trainable = false, .expert = expert};
  Parameter& codes =
      parameters.add(name + ".weight", {rows, columns.own.size()}, traits, at::kByte);
  Parameter& scales = parameters.add(name + ".weight_scale", {rows}, traits, at::kFloat);
  for (size_t i = first; i < slices.size(); ++i) {
    slices[i].parameter = &codes;
    slices[i].row_scales = &scales;
  }
  return codes;
}

void ModelPart::add_cost(const std::string& name, const LayerCost& cost) {
  const std::string blocks = "layers.";
  if (name.starts_with(blocks)) block_costs[std::stoll(name.substr(blocks.size()))].push_back(cost);
}

int64_t ModelPart::element_bytes() const {
  return dtype_bytes(parameters.options().dtype().toScalarType());
}

Range ModelPart::own_layers() const {
  const int stages = grid.pipeline.size();
  const Range from_end = Range{0, config.layers}.part(stages - 1 - grid.pipeline.rank(), stages);
  return {config.layers - from_end.end, config.layers - from_end.begin};
}

ModelConfig ModelPart::own_shape() const {
  const int ranks = grid.tensor.size();
  ModelConfig own = config;
  own.layers = own_layers().size();
  own.vocab_size = SplitSoftmax::width(config.vocab_size, ranks);
  own.heads /= ranks;
  own.kv_heads = divide_up(config.kv_heads, ranks);
  own.mlp_size /= ranks;
  if (own.experts) {
    own.experts->count /= grid.expert.size();
    own.experts->mlp_size /= ranks;
    own.experts->shared_mlp_size /= ranks;
  }
  return own;
}

}  // namespace ebb
