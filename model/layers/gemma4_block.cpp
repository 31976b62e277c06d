// The layers after attention all have names that start with "mlp", which puts them into the second
// half of the block where that is an FSDP unit.
#include "model/layers/gemma4_block.h"

#include <cmath>

#include "model/layers/layer_inputs.h"

namespace ebb::detail {
namespace {

/// norm(dense) + norm(experts(norm(x))), where the router has a norm of its own.
class ExpertsBesideMlp {
 public:
  ExpertsBesideMlp(ModelPart& part, int64_t layer, const std::string& mlp)
      : config_(&part.config),
        dense_output_norm_(part, mlp + "_dense_output_norm"),
        norm_(part, mlp + "_experts_norm"),
        router_norm_(&part.add(mlp + ".router_norm", "",
                               {part.copied(mlp + ".router_norm", config_->hidden_size)})),
        experts_(part, mlp, layer),
        output_norm_(part, mlp + "_experts_output_norm") {
    part.add_cost(mlp, {.kept = 2 * part.hidden_bytes()});  // The router's and the experts' inputs.
  }

  Tensor forward(const Tensor& dense, const Tensor& x, const BlockPass& pass) const {
    const Tensor of_dense = dense_output_norm_(dense).normed;
    const Operand input = pass.split.gather(norm_(x).normed);
    const Operand router_input = pass.split.gather(rms_norm(x, router_norm_, config_->norm_eps) /
                                                   std::sqrt(config_->hidden_size));
    const Tensor mixed = pass.split.reduce(experts_.forward(input, router_input, pass));
    return of_dense + output_norm_(mixed).normed;
  }

 private:
  const ModelConfig* config_;
  Norm dense_output_norm_;
  Norm norm_;
  Parameter* router_norm_;
  MixtureOfExperts experts_;
  Norm output_norm_;
};

/// x + norm(gate(x, layer_input))
struct LayerInputStep {
  LayerInputStep(ModelPart& part, const std::string& name)
      : gate(part, name), norm(part, name + ".norm") {}

  HiddenState forward(const HiddenState& state, const Tensor& layer_input) const {
    const Residual x = state.as_residual();
    return {norm(gate.forward(x.rounded, layer_input)).normed, x};
  }

  LayerInputGate gate;
  Norm norm;
};

template <typename Layer, typename... Arguments>
std::optional<Layer> made_if(bool wanted, Arguments&&... arguments) {
  if (!wanted) return std::nullopt;
  return std::make_optional<Layer>(std::forward<Arguments>(arguments)...);
}

int64_t mlp_size_of(const ModelConfig& config, int64_t layer) {
  return config.mlp_size * (config.doubles_shared_kv_mlp && config.shares_kv_in(layer) ? 2 : 1);
}

/// Whether a later layer takes the keys and values that this one projects or has been given.
bool hands_on_kv(const ModelConfig& config, int64_t layer) {
  for (int64_t later = layer + 1; later < config.layers; ++later) {
    if (config.windows[later] == config.windows[layer]) return config.shares_kv_in(later);
  }
  return false;
}

/// Checkpoints hold this factor of the block's output, and it is never trained.
Parameter* add_block_scale(ModelPart& part, const std::string& name) {
  Parameter& scale = part.add(name, "", {part.copied(name, 1)});
  scale.traits.trainable = false;
  // The output is scaled in fp32, both ways.
  const int64_t temporaries = 4 * part.config.hidden_size * dtype_bytes(at::kFloat);
  part.add_cost(name, {.forward_temporaries = temporaries, .backward_temporaries = temporaries});
  return &scale;
}

class Gemma4Block : public DecoderBlock {
 public:
  Gemma4Block(ModelPart& part, int64_t layer, const std::string& name)
      : slides_(part.config.windows.at(layer) > 0),
        hands_on_kv_(hands_on_kv(part.config, layer)),
        attention_norm_(part, name + ".attention_norm"),
        attention_(part, name + ".attention", layer),
        attention_output_norm_(part, name + ".attention_output_norm"),
        mlp_norm_(part, name + ".mlp_norm"),
        mlp_(part, name + ".mlp", mlp_size_of(part.config, layer)),
        experts_(made_if<ExpertsBesideMlp>(part.config.has_experts_in(layer), part, layer,
                                           name + ".mlp")),
        mlp_output_norm_(part, name + ".mlp_output_norm"),
        layer_input_(made_if<LayerInputStep>(part.config.layer_input_size > 0, part,
                                             name + ".mlp_layer_input")),
        scale_(add_block_scale(part, name + ".mlp_block_scale")) {
    part.add_cost(name, {.kept = part.hidden_bytes()});  // The MLP's input.
  }

  HiddenState forward(const HiddenState& input, const BlockPass& pass) const override {
    const auto [normed, residual] = attention_norm_.forward(input, pass);
    Tensor kv = slides_ ? input.sliding_kv : input.full_kv;
    const Tensor attended = attention_output_norm_(attention_.forward(normed, pass, kv)).normed;
    if (!hands_on_kv_) kv.reset();

    const auto [normed_again, sum] = mlp_norm_.forward({attended, residual}, pass);
    Tensor update = pass.split.reduce(mlp_(pass.split.gather(normed_again), pass.selective));
    if (experts_) update = experts_->forward(update, sum.rounded, pass);
    HiddenState state{mlp_output_norm_(update).normed, sum};
    if (layer_input_) state = layer_input_->forward(state, input.layer_input);

    // The backward pass keeps a copy of the scale, whose own storage may be gone by then.
    const Tensor scale = scale_->read().to(at::kFloat, /*non_blocking=*/false, /*copy=*/true);
    state = HiddenState::of_exact_sum(state.exact_sum() * scale, update.dtype());
    state.full_kv = slides_ ? input.full_kv : kv;
    state.sliding_kv = slides_ ? kv : input.sliding_kv;
    return state;
  }

 private:
  bool slides_;
  bool hands_on_kv_;
  PreNorm attention_norm_;
  SelfAttention attention_;
  Norm attention_output_norm_;
  PreNorm mlp_norm_;
  Mlp mlp_;
  std::optional<ExpertsBesideMlp> experts_;
  Norm mlp_output_norm_;
  std::optional<LayerInputStep> layer_input_;
  Parameter* scale_;
};

}  // namespace

std::unique_ptr<DecoderBlock> make_gemma4_block(ModelPart& part, int64_t layer,
                                                const std::string& name) {
  return std::make_unique<Gemma4Block>(part, layer, name);
}

}  // namespace ebb::detail
