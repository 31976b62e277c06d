#include "model/scalar_model.h"

namespace ebb {
namespace {

std::optional<Linear> make_pooler(ParameterSet& parameters, const ModelConfig& config) {
  if (config.is_decoder()) return std::nullopt;
  return Linear(parameters, "pooler", config.hidden_size, config.hidden_size, /*bias=*/true);
}

int64_t read_position(TokenSpan sequence, const ModelConfig& config) {
  int64_t position = config.is_decoder() ? std::ssize(sequence) - 1 : 0;
  while (position > 0 && sequence[position] == config.pad_token) --position;
  return position;
}

}  // namespace

ScalarModel::ScalarModel(ModelConfig shape, at::TensorOptions options)
    : Model(std::move(shape), options),
      pooler_(make_pooler(parameters(), config())),
      head_(parameters(), "score", config().hidden_size,
            std::max<int64_t>(std::ssize(config().labels), 1), /*bias=*/!config().is_decoder()) {}

Tensor ScalarModel::scores(const Tensor& hidden) const {
  parameters().require_resident("scores");
  return head_.in_fp32(pooler_ ? at::relu((*pooler_)(hidden)) : hidden);
}

Tensor ScalarModel::classify(const std::vector<TokenSpan>& sequences) const {
  const PackedBatch batch = pack(sequences, device());
  std::vector<int64_t> rows(sequences.size());
  for (size_t i = 0; i < sequences.size(); ++i) {
    rows[i] = batch.boundaries.offsets[i] + read_position(sequences[i], config());
  }
  return scores(hidden_states(batch).index_select(0, upload(rows, device())));
}

}  // namespace ebb
