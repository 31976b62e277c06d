// Mistral: Llama with a sliding window in every layer.
#include "model/architectures/built_in.h"
#include "model/architectures/config_readers.h"

namespace ebb {
namespace {

ModelConfig read_mistral(const ConfigFields& fields) {
  if (fields.has("layer_types")) fields.refuse("layer_types", "Mistral's layers must be alike");
  ModelConfig config = read_llama_shape(fields, {.max_positions = 131072, .kv_heads = 8});
  config.windows.assign(config.layers, read_window(fields));
  return config;
}

}  // namespace

Architecture detail::architectures::mistral() { return {"Mistral", read_mistral, llama_naming()}; }

}  // namespace ebb
