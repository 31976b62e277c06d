// EXAONE 4 without sliding windows, as its 1.2B model is. It has Qwen3's attention, but its block
// normalises the output of each half, where Llama normalises the input.
#include "model/architectures/config_readers.h"
#include "model/architectures/registry.h"
#include "model/layers/decoder_block.h"
#include "trainer/cli/command_line.h"

namespace {

using namespace ebb;

ModelConfig read_config(const ConfigFields& fields) {
  if (read_window(fields) != 0) fields.refuse("sliding_window", "only null is supported");
  ModelConfig config = read_llama_shape(fields, {.kv_heads = 32});
  config.norm_eps = fields.positive<double>("rms_norm_eps", 1e-5);
  config.query_key_norm = true;
  return config;
}

class Exaone4Block : public DecoderBlock {
 public:
  Exaone4Block(ModelPart& part, int64_t layer, const std::string& name)
      : attention_(part, name + ".attention", layer),
        attention_norm_(part, name + ".attention_norm"),
        mlp_(part, name + ".mlp", layer),
        mlp_norm_(part, name + ".mlp_norm") {}

  HiddenState forward(const HiddenState& input, const BlockPass& pass) const override {
    Tensor x = input.sum();
    x = x + attention_norm_(attention_.forward(x, pass)).normed;
    return {mlp_norm_(mlp_.forward(x, pass)).normed, {x}};
  }

 private:
  SelfAttention attention_;
  Norm attention_norm_;
  FeedForward mlp_;
  Norm mlp_norm_;
};

std::unique_ptr<DecoderBlock> make_block(ModelPart& part, int64_t layer, const std::string& name) {
  return std::make_unique<Exaone4Block>(part, layer, name);
}

Naming naming() {
  Naming names = llama_naming();
  names.block["attention_norm"] = "post_attention_layernorm";
  names.block["mlp_norm"] = "post_feedforward_layernorm";
  return names;
}

}  // namespace

int main(int argc, char** argv) {
  register_architecture("exaone4", {.class_stem = "Exaone4",
                                    .read_config = read_config,
                                    .naming = naming(),
                                    .make_block = make_block});
  return run_command_line(argc, argv);
}
