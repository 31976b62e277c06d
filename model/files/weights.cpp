#include "model/files/weights.h"

#include <set>

#include "core/error.h"
#include "core/log.h"
#include "core/pieces.h"
#include "core/region.h"
#include "kernels/random_fill.h"
#include "model/architectures/registry.h"
#include "model/files/adapter_tensors.h"
#include "model/files/file_store.h"
#include "model/files/named_tensors.h"
#include "model/files/safetensors.h"
#include "model/files/stacked_experts.h"
#include "model/files/stored_head.h"
#include "model/files/weight_names.h"

namespace ebb {
namespace {

const std::string kLanguageHead = "lm_head.weight";

/// A tensor of the model with its values in the checkpoint, which are undefined for a new one.
struct Source {
  /// The values with outputs as rows.
  Tensor matrix() const {
    if (stored.is_convolution()) return values.squeeze(1);
    return stored.transposed ? values.t() : values;
  }

  void copy_tile(const Tile& tile, const Tensor& target) const {
    if (update) return update->merge(matrix(), fp8, tile, target);
    fp8 ? fp8->dequantize(values, tile, target) : void(target.copy_(tile.of(matrix())));
  }

  StoredTensor stored;
  Tensor values;
  std::optional<detail::BlockScales> fp8;
  std::optional<detail::LowRankUpdate> update;
};

bool is_new_head(const Model& model, const StoredTensor& stored) {
  return stored.name == "score.weight" && !model.config().is_classifier;
}

Tensor take(TensorMap& tensors, const std::string& name) {
  const auto entry = tensors.extract(name);
  return entry ? entry.mapped() : Tensor();
}

/// Tied weights may be stored under either name, or under both.
Tensor merge_tied(const Tensor& embeddings, const Tensor& head, const fs::path& folder) {
  if (!embeddings.defined() || !head.defined()) return embeddings.defined() ? embeddings : head;
  require_input(embeddings.dtype() == head.dtype() && embeddings.equal(head), folder.string(),
                ": tie_word_embeddings is true, but ", kLanguageHead,
                " differs from the embeddings. Set tie_word_embeddings: false in config.json");
  return embeddings;
}

/// OpenRLHF gives a scalar head the name that `value_head_prefix` in config.json says.
Tensor take_value_head(TensorMap& tensors, const fs::path& folder) {
  const ConfigFields config = detail::read_config_fields(folder);
  return take(tensors, config.get<std::string>("value_head_prefix", "value_head") + ".weight");
}

/// Renames what old BERT files call gamma and beta.
TensorMap with_usual_names(const TensorMap& stored) {
  TensorMap tensors;
  for (const auto& [name, tensor] : stored) {
    const std::string stem = name.substr(0, name.rfind('.') + 1);
    const std::string leaf = name.substr(stem.size());
    tensors[stem + (leaf == "gamma" ? "weight" : leaf == "beta" ? "bias" : leaf)] = tensor;
  }
  return tensors;
}

/// The folder's tensors, with `replacements` in place of those of the same names.
TensorMap read_tensors(const ModelConfig& config, const fs::path& folder,
                       const TensorMap& replacements) {
  const Architecture& family = architecture_of(config);
  TensorMap tensors = detail::unstack_experts(
      with_usual_names(detail::read_named_tensors(config, folder)), family.expert_storage);
  const std::string& prefix = family.naming.prefix;
  for (const auto& [name, values] : replacements) {
    if (name.starts_with(prefix)) tensors.erase(name.substr(prefix.size()));
    tensors.erase(concat(name, detail::kScalesSuffix));
    tensors[name] = values;
  }
  return tensors;
}

std::vector<Source> match(const Model& model, const fs::path& folder,
                          const TensorMap& replacements = {}) {
  TensorMap tensors = read_tensors(model.config(), folder, replacements);
  const std::string& prefix = architecture_of(model.config()).naming.prefix;
  const auto block = detail::read_fp8_block(detail::read_config_fields(folder));
  std::vector<Source> sources;
  for (const StoredTensor& stored : stored_tensors(model)) {
    const bool lacks_prefix = !tensors.contains(stored.name) && stored.name.starts_with(prefix);
    const std::string name = stored.name.substr(lacks_prefix ? prefix.size() : 0);
    Tensor values = take(tensors, name);
    std::optional<detail::BlockScales> fp8;
    if (!values.defined() && stored.name == "score.weight" && model.config().is_classifier) {
      values = take_value_head(tensors, folder);
    }
    if (stored.any().layer == "tokens" && model.config().tied_embeddings) {
      values = merge_tied(values, take(tensors, kLanguageHead), folder);
    }
    if (values.defined()) {
      fp8 = detail::BlockScales::of(name, values, tensors, block, folder);
      const std::vector<int64_t> shape = fp8 ? fp8->shape_of(values) : values.sizes().vec();
      require_input(shape == stored.shape(), folder.string(), ": tensor '", stored.name,
                    "' has shape ", at::IntArrayRef(shape), ", but config.json implies ",
                    at::IntArrayRef(stored.shape()),
                    stored.any().layer == "score" ? ". Check id2label and num_labels there" : "");
      require_input(fp8 || values.is_floating_point(), folder.string(), ": tensor '", stored.name,
                    "' has dtype ", values.scalar_type(), "; expected floating point");
      require_input(!fp8 || !stored.transposed, folder.string(), ": tensor '", name,
                    "' is in FP8, which is not supported for a family that stores it transposed");
      tensors.erase(concat(name, detail::kScalesSuffix));
    } else {
      require_input(stored.any().is_adapter() || is_new_head(model, stored), folder.string(),
                    ": tensor '", stored.name, "' is missing",
                    stored.name == kLanguageHead
                        ? ". If the model is tied, set tie_word_embeddings: true in config.json"
                        : "");
    }
    sources.push_back({stored, values, fp8});
  }
  for (const auto& [name, tensor] : tensors) {
    require_input(model.grid().splits_model() || is_unused_tensor(name) || name == kLanguageHead ||
                      detail::is_carried(model.config(), name),
                  folder.string(), ": tensor '", name,
                  "' has no place in the model that config.json describes");
  }
  return sources;
}

detail::AdapterChanges changes_of(const Model& model, const fs::path& adapter) {
  return adapter.empty() ? detail::AdapterChanges() : detail::match_adapter(model, adapter);
}

std::vector<Source> match_adapted(const Model& model, const fs::path& folder,
                                  const detail::AdapterChanges& changes) {
  std::vector<Source> sources = match(model, folder, changes.values);
  for (Source& source : sources) {
    const auto update = changes.updates.find(source.stored.name);
    if (update == changes.updates.end()) continue;
    require_input(source.values.defined(), folder.string(), ": tensor '", source.stored.name,
                  "' is missing, but the adapter adds to it");
    source.update = update->second;
  }
  return sources;
}

void report(const detail::AdapterChanges& changes, const fs::path& adapter) {
  if (changes.fresh_layers > 0) {
    log::info(adapter.string(), " leaves out ", changes.fresh_layers,
              " of the layers that LoRA trains here. Their adapters start without effect");
  }
  if (changes.unused_tensors > 0) {
    log::warning(adapter.string(), ": ", changes.unused_tensors,
                 " tensors are on parts of the model that Ebb does not run, such as a vision "
                 "tower. They are not read, and no export has them");
  }
}

void prepare(Model& model, std::string_view operation) {
  model.parameters().require_resident(operation);
  model.parameters().await_updates();
  for (Parameter& parameter : model.parameters()) parameter.allocate();
  model.fill_derived_tables();
}

/// For each parameter that has to be loaded, the rank of its replicas that reads it. That is the
/// one with the least to read so far.
std::map<const Parameter*, int> choose_readers(
    const Model& model, const std::function<const Group&(const Parameter&)>& replicas_of) {
  std::map<const Group*, std::vector<int64_t>> loads;
  std::map<const Parameter*, int> readers;
  for (const Parameter& parameter : model.parameters()) {
    if (parameter.traits.derived || is_placeholder(parameter.weight)) continue;
    const Group& replicas = replicas_of(parameter);
    std::vector<int64_t>& load = loads.try_emplace(&replicas, replicas.size()).first->second;
    const auto least = std::ranges::min_element(load);
    *least += parameter.weight.numel();
    readers[&parameter] = static_cast<int>(least - load.begin());
  }
  for (const Slice& slice : model.part().slices) {
    if (readers.contains(slice.row_scales)) readers[slice.row_scales] = readers.at(slice.parameter);
  }
  return readers;
}

double deviation_of(const Model& model, const StoredTensor& stored) {
  const auto width = static_cast<double>(stored.any().whole_shape.back());
  // As in `peft`, an adapter starts with no effect.
  if (stored.any().is_adapter()) {
    return stored.any().suffix == ".lora_A.weight" ? 1 / std::sqrt(3 * width) : 0;
  }
  // Trained hidden states have a few very large entries, so a new head has to start small.
  return is_new_head(model, stored) ? 1 / (width + 1) : model.config().init_deviation;
}

void randomize_tile(const Model& model, const StoredTensor& stored, RandomKey key, const Tile& tile,
                    const Tensor& target) {
  const Slice& slice = stored.any();
  if (slice.whole_shape.size() == 1) {
    const bool is_added = slice.suffix.ends_with("bias") || model.config().unit_offset_norm;
    target.fill_(slice.initial_value.value_or(is_added ? 0 : 1));
    return;
  }
  const int64_t width = slice.whole_shape[1];
  const Tensor rows = tile.columns.size() == width
                          ? target
                          : at::empty({tile.rows.size(), width}, target.options());
  fill_normal(rows, key.at(stored.name).skip(2 * tile.rows.begin * width),
              deviation_of(model, stored));
  if (!rows.is_same(target)) target.copy_(part_of(rows, tile.columns, 1));
}

void broadcast_weight(const Parameter& parameter, const Group& replicas, int reader) {
  const Tensor& values = parameter.read();
  if (!parameter.streams_weight) {
    replicas.broadcast(values, reader).wait();
    return mark_written(values);
  }
  // A backend may hold on to a collective's tensor, which must then be no part of a window.
  detail::for_pieces(values.numel(), values.element_size(), [&](Range own) {
    const Tensor piece = part_of(values.view(-1), own).clone();
    replicas.broadcast(piece, reader).wait();
    part_of(values.view(-1), own).copy_(piece);
  });
}

void randomize(const Model& model, const StoredTensor& stored, RandomKey key) {
  stored.fill(model.dtype(), [&](const Tile& tile, const Tensor& target) {
    randomize_tile(model, stored, key, tile, target);
  });
}

}  // namespace

void check_weights(const Model& model, const fs::path& folder) { match(model, folder); }

void detail::check_adapted_weights(const Model& model, const fs::path& folder,
                                   const fs::path& adapter) {
  match_adapted(model, folder, changes_of(model, adapter));
}

void load_weights(Model& model, const fs::path& folder, RandomKey key) {
  detail::load_weights(model, folder, key, {});
}

void detail::load_weights(Model& model, const fs::path& folder, RandomKey key,
                          const LoadOptions& options) {
  const AdapterChanges changes = changes_of(model, options.adapter);
  const std::vector<Source> sources = match_adapted(model, folder, changes);
  if (model.grid().world.rank() == 0) report(changes, options.adapter);
  const auto replicas_of = [&](const Parameter& parameter) -> const Group& {
    return parameter.traits.expert ? options.expert_replicas : options.replicas;
  };
  const std::map<const Parameter*, int> readers = choose_readers(model, replicas_of);
  // A layer that this streams in no longer looks like placeholders.
  prepare(model, "load_weights");
  for (const Source& source : sources) {
    const Parameter& parameter = *source.stored.any().parameter;
    const auto reader = readers.find(&parameter);
    if (reader == readers.end() || reader->second != replicas_of(parameter).rank()) continue;
    if (!source.values.defined()) {
      randomize(model, source.stored, key);
      continue;
    }
    source.stored.fill(model.dtype(), [&](const Tile& tile, const Tensor& target) {
      source.copy_tile(tile, target);
    });
  }
  for (const Parameter& parameter : model.parameters()) {
    if (!readers.contains(&parameter) || replicas_of(parameter).size() == 1) continue;
    broadcast_weight(parameter, replicas_of(parameter), readers.at(&parameter));
  }
}

std::map<const Parameter*, Tensor> detail::stores_in_files(const Model& model,
                                                           const fs::path& folder,
                                                           const fs::path& adapter) {
  require(!model.config().numerics.fp8_weights,
          "weights that are held in FP8 cannot be streamed from their files");
  const auto files = std::make_shared<const WeightFiles>(folder, adapter);
  std::map<const Parameter*, std::vector<FileStore::Part>> parts;
  std::set<const Parameter*> incomplete;
  for (const Source& source : match_adapted(model, folder, changes_of(model, adapter))) {
    for (const Slice* slice : source.stored.slices) {
      source.values.defined()
          ? parts[slice->parameter].push_back({slice, source.matrix(), source.fp8, source.update})
          : void(incomplete.insert(slice->parameter));
    }
  }
  std::map<const Parameter*, Tensor> stores;
  for (auto& [parameter, own] : parts) {
    if (incomplete.contains(parameter)) continue;
    const Tensor& weight = parameter->weight;
    const auto store = std::make_shared<FileStore>(files, std::move(own), weight.scalar_type());
    stores[parameter] =
        handle_of(store, weight.numel() * weight.element_size()).view(weight.scalar_type());
  }
  return stores;
}

std::function<void(const std::string&, const Tensor&)> detail::initial_tensors(
    const Model& model, const std::optional<fs::path>& folder, RandomKey key) {
  std::map<std::string, Source> sources;
  for (const StoredTensor& stored : stored_tensors(model)) sources[stored.name] = {stored};
  for (const Source& source : folder ? match(model, *folder) : std::vector<Source>()) {
    sources[source.stored.name] = source;
  }
  return [&model, sources = std::move(sources), key](const std::string& name, const Tensor& whole) {
    const Source& source = sources.at(name);
    if (source.fp8) return source.copy_tile({{0, whole.size(0)}, {0, whole.size(1)}}, whole);
    if (source.values.defined()) return void(whole.copy_(source.matrix()));
    randomize_tile(model, source.stored, key, {{0, whole.size(0)}, {0, whole.size(-1)}}, whole);
  };
}

void randomize_weights(Model& model, RandomKey key) {
  prepare(model, "randomize_weights");
  for (const StoredTensor& stored : stored_tensors(model)) randomize(model, stored, key);
}

}  // namespace ebb
