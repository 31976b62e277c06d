#include "model/encoder.h"

#include "core/error.h"
#include "model/architectures/registry.h"

namespace ebb {
namespace {

Tensor positions_without(TokenId padding, const Tensor& tokens, const Tensor& positions) {
  const Tensor counts = (tokens != padding).to(at::kLong);
  const Tensor so_far = counts.cumsum(0);
  const Tensor starts = at::arange(tokens.numel(), tokens.options()) - positions;
  return (so_far - (so_far - counts).index_select(0, starts)) * counts + padding;
}

}  // namespace

Encoder::Encoder(ModelPart& part)
    : skipped_token_(architecture_of(part.config).positions_follow_padding ? part.config.pad_token
                                                                           : std::nullopt),
      tokens_(part, "tokens", part.config.vocab_size),
      positions_(part, "positions", part.config.max_positions + skipped_token_.value_or(-1) + 1),
      types_(part.config.token_types > 0
                 ? std::optional(Embedding(part, "types", part.config.token_types))
                 : std::nullopt),
      embedding_norm_(part, "embedding_norm"),
      blocks_(make_blocks(part)) {
  require(!part.grid.splits_model(), "Encoder: expected a grid that does not split the model");
}

Tensor Encoder::forward(const Tensor& tokens, const Tensor& positions, Attention& attention) const {
  Tensor x = tokens_(tokens);
  if (types_) x = x + (*types_)(at::zeros_like(tokens));
  const Tensor places =
      skipped_token_ ? positions_without(*skipped_token_, tokens, positions) : positions;
  x = embedding_norm_(x, {positions_(places)}).normed;
  for (const Block& block : blocks_) {
    x = block.attention_norm(block.attention(x, /*cos_sin=*/{}, attention), {x}).normed;
    x = block.mlp_norm(block.feed_forward(x), {x}).normed;
  }
  return x;
}

}  // namespace ebb
