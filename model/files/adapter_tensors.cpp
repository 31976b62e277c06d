#include "model/files/adapter_tensors.h"

#include "model/architectures/registry.h"
#include "model/files/adapter_config.h"
#include "model/files/named_tensors.h"
#include "model/files/stacked_experts.h"
#include "model/files/weight_names.h"

namespace ebb::detail {
namespace {

const std::string kDown = ".lora_A.weight";
const std::string kUp = ".lora_B.weight";

std::string without_end(const std::string& name, std::string_view end) {
  return name.substr(0, name.size() - end.size());
}

/// An adapter may have been trained on the bare backbone, or on a multimodal model's text model.
std::string name_in_base(const Architecture& family, const std::string& stored) {
  const std::string wrapper = "base_model.model.";
  std::string name =
      current_name(family, stored.substr(stored.starts_with(wrapper) ? wrapper.size() : 0));
  for (const std::string start : {"", "model."}) {
    if (name.starts_with(start + family.naming.blocks)) {
      return family.naming.prefix + name.substr(start.size());
    }
  }
  return name;
}

/// An embedding's adapter is stored transposed, and `peft` saves the embedding's weights beside it.
std::pair<std::string, Tensor> as_of_linear_layer(const std::string& name, const Tensor& tensor) {
  for (const auto& [stored, usual] :
       {std::pair{".lora_embedding_A", kUp}, std::pair{".lora_embedding_B", kDown}}) {
    if (name.ends_with(stored) && tensor.dim() == 2) {
      return {without_end(name, stored) + usual, tensor.t()};
    }
  }
  for (const std::string leaf : {".weight", ".bias"}) {
    const std::string wrapped = ".base_layer" + leaf;
    if (name.ends_with(wrapped)) return {without_end(name, wrapped) + leaf, tensor};
  }
  return {name, tensor};
}

void check_pairs(const TensorMap& tensors, const fs::path& folder) {
  for (const auto& [name, tensor] : tensors) {
    require_input(tensor.is_floating_point() && tensor.element_size() > 1, folder.string(),
                  ": tensor '", name, "' has dtype ", tensor.scalar_type(),
                  "; expected floating point of 16 bits or more");
    if (!name.ends_with(kDown) && !name.ends_with(kUp)) continue;
    const std::string partner = without_end(name, kUp) + (name.ends_with(kUp) ? kDown : kUp);
    require_input(tensors.contains(partner), folder.string(), ": tensor '", partner,
                  "' is missing");
    require_input(tensor.dim() == 2, folder.string(), ": tensor '", name, "' has shape ",
                  tensor.sizes(), ", but only adapters on matrices are supported");
  }
}

/// Sorts an adapter's tensors into what each changes in the whole model.
class Matcher {
 public:
  Matcher(const Model& model, fs::path folder)
      : config_(model.config()),
        naming_(architecture_of(config_).naming),
        folder_(std::move(folder)),
        lora_(read_adapter_scale(folder_)),
        tensors_(read_adapter_tensors(config_, folder_)),
        whole_(model.whole()) {
    for (const StoredTensor& stored : stored_tensors(*whole_)) places_[stored.name] = stored;
  }

  AdapterChanges match() const {
    if (config_.lora) check_scale();
    AdapterChanges changes;
    for (const auto& [name, tensor] : tensors_) {
      if (is_carried(config_, name)) {
        ++changes.unused_tensors;
      } else if (!name.starts_with("lm_head.") || !has_scalar_head()) {
        config_.lora ? add_continued(name, changes) : add_merged(name, changes);
      }
    }
    changes.fresh_layers = std::ranges::count_if(places_, [&](const auto& place) {
      return place.first.ends_with(kUp) && !tensors_.contains(place.first);
    });
    return changes;
  }

 private:
  bool has_scalar_head() const { return places_.contains(naming_.name_of("score") + ".weight"); }

  void check_scale() const {
    require_input(config_.lora->rank == lora_.rank && config_.lora->alpha == lora_.alpha,
                  folder_.string(), ": the adapter has rank ", lora_.rank, " and alpha ",
                  lora_.alpha, ", so it cannot be continued with rank ", config_.lora->rank,
                  " and alpha ", config_.lora->alpha);
  }

  void add_continued(const std::string& name, AdapterChanges& changes) const {
    const auto place = places_.find(name);
    if (place == places_.end()) place_of(name);  // The base itself may be the wrong one.
    require_input(place != places_.end() && place->second.any().parameter->traits.trainable,
                  folder_.string(), ": Ebb's LoRA does not train '", name,
                  "', so this adapter can be merged into its base, but not continued");
    changes.values[name] = with_shape(name, place->second.shape());
  }

  void add_merged(const std::string& name, AdapterChanges& changes) const {
    if (name.ends_with(kDown)) return;
    const StoredTensor& place = place_of(name);
    require_input(!config_.tied_embeddings || place.any().layer != "tokens", tied_refusal(name));
    if (!name.ends_with(kUp)) {
      changes.values[name] = with_shape(name, place.shape());
      return;
    }
    const std::vector<int64_t>& shape = place.any().whole_shape;
    require_input(shape.size() == 2, folder_.string(), ": '", place.name,
                  "' is not a matrix, so it cannot have an adapter");
    const std::string layer = without_end(name, kUp);
    // An expert's gate and up projections share one lora_A.
    const std::string down = tensors_.contains(layer + kDown)
                                 ? layer + kDown
                                 : layer.substr(0, layer.rfind('.')) + ".gate_up_proj" + kDown;
    changes.updates[place.name] = {with_shape(down, {lora_.rank, shape[1]}),
                                   with_shape(name, {shape[0], lora_.rank}), lora_.scale()};
  }

  /// The tensor of the base that the adapter's tensor `name` adds to or replaces.
  const StoredTensor& place_of(const std::string& name) const {
    const bool adds = name.ends_with(kDown) || name.ends_with(kUp);
    const auto place = places_.find(adds ? without_end(name, kUp) + ".weight" : name);
    if (place != places_.end()) return place->second;
    require_input(!name.starts_with("lm_head."), tied_refusal(name));
    require_input(name != "score.weight", folder_.string(),
                  ": expected the adapter of a language model, but this one has a classifier's "
                  "head, score.weight");
    throw InputError(folder_.string(), ": tensor '", name, "' has no place in the base model");
  }

  std::string tied_refusal(const std::string& name) const {
    return concat(folder_.string(), ": tensor '", name,
                  "' changes the embeddings or the language head, which the base model ties "
                  "together. That is not supported");
  }

  Tensor with_shape(const std::string& name, const std::vector<int64_t>& shape) const {
    const Tensor& tensor = tensors_.at(name);
    require_input(tensor.sizes() == shape, folder_.string(), ": tensor '", name, "' has shape ",
                  tensor.sizes(), ", but the base model and a rank of ", lora_.rank, " imply ",
                  at::IntArrayRef(shape), ". Check base_model_name_or_path and r in ",
                  kAdapterConfig);
    return tensor;
  }

  const ModelConfig& config_;
  const Naming& naming_;
  fs::path folder_;
  LoraConfig lora_;
  TensorMap tensors_;
  std::unique_ptr<Model> whole_;
  std::map<std::string, StoredTensor> places_;
};

}  // namespace

TensorMap read_adapter_tensors(const ModelConfig& config, const fs::path& folder) {
  require_input(fs::exists(folder / kAdapterWeights), folder.string(), " has no ", kAdapterWeights,
                ". Ebb does not read adapter_model.bin; load the adapter in peft, and call "
                "save_pretrained");
  const Architecture& family = architecture_of(config);
  TensorMap tensors;
  for (const auto& [name, tensor] : read_safetensors(folder / kAdapterWeights)) {
    require_input(tensors.insert(as_of_linear_layer(name_in_base(family, name), tensor)).second,
                  folder.string(), ": tensor '", name, "' is also stored under another name");
  }
  require_input(!tensors.empty(), (folder / kAdapterWeights).string(), " holds no tensors");
  check_pairs(tensors, folder);
  return with_context(folder.string(), [&] { return unstack_expert_adapters(tensors, config); });
}

AdapterChanges match_adapter(const Model& model, const fs::path& folder) {
  return Matcher(model, folder).match();
}

}  // namespace ebb::detail
