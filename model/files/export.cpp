#include "model/files/export.h"

#include <iomanip>

#include "core/json.h"
#include "core/pieces.h"
#include "core/text.h"
#include "model/architectures/registry.h"
#include "model/files/config_file.h"
#include "model/files/named_tensors.h"
#include "model/files/safetensors.h"
#include "model/files/safetensors_header.h"
#include "model/files/stacked_experts.h"
#include "model/files/stored_head.h"
#include "model/files/weight_names.h"

namespace ebb {
namespace {

constexpr int64_t kDefaultShardBytes = 5'000'000'000;

/// It is the model's dtype for all but a sigmoid router's bias.
at::ScalarType dtype_of(const Model& model, const StoredTensor& stored) {
  return stored.any().row_scales != nullptr ? model.dtype()
                                            : stored.any().parameter->weight.scalar_type();
}

/// Puts the whole model's tensors together, one at a time, from the ranks that hold their parts.
class Collector {
 public:
  Collector(const Model& model, const SaveOptions& options)
      : model_(model),
        options_(options),
        whole_(model.whole()),
        all_(stored_tensors(*whole_)),
        spread_(model.grid().splits_model() ||
                std::ranges::any_of(model.parameters(),
                                    [](const Parameter& each) { return each.shard != nullptr; })) {
    model.parameters().require_resident("export");
    model.parameters().await_updates();
    for (const StoredTensor& stored : stored_tensors(model)) own_[stored.name] = stored;
    for (const StoredTensor& stored : all_) by_name_[stored.name] = &stored;
  }

  const std::vector<StoredTensor>& all() const { return all_; }

  bool has_scalar_head() const { return by_name_.contains("score.weight"); }

  /// The tensor on the host. A rank that does not write gets zeros that take no memory.
  Tensor collect(const StoredTensor& wanted) const {
    const std::vector<int64_t>& shape = wanted.any().whole_shape;
    const at::ScalarType dtype = dtype_of(model_, wanted);
    Tensor whole = writes() ? at::zeros(shape, dtype) : at::zeros({}, dtype).expand(shape);
    if (options_.read_tensor) {
      if (writes()) options_.read_tensor(wanted.name, whole);
    } else if (wanted.any().row_scales != nullptr) {
      require(options_.read_unquantized != nullptr, "export: ", wanted.name, " is held in FP8");
      if (writes()) options_.read_unquantized(wanted.name, whole);
    } else if (spread_) {
      gather(wanted.name, whole);
    } else {
      copy_own_rows(wanted.name, {0, shape[0]}, whole);
    }
    return whole;
  }

  /// As a checkpoint has it, with its adapter's product added.
  Tensor merged(const StoredTensor& wanted) const {
    Tensor whole = collect(wanted);
    const std::string layer = wanted.name.substr(0, wanted.name.rfind('.'));
    if (wanted.any().suffix == ".weight" && by_name_.contains(layer + ".lora_B.weight")) {
      // An expert's gate and up projections share one lora_A.
      const std::string adapted = by_name_.contains(layer + ".lora_A.weight")
                                      ? layer
                                      : layer.substr(0, layer.rfind('.')) + ".gate_up_proj";
      const Tensor down = collect(*by_name_.at(adapted + ".lora_A.weight")).to(at::kFloat);
      const Tensor up = collect(*by_name_.at(layer + ".lora_B.weight")).to(at::kFloat);
      if (writes()) {
        whole = at::addmm(whole.to(at::kFloat), up, down, 1, model_.config().lora->scale())
                    .to(model_.dtype());
      }
    }
    return wanted.transposed ? whole.t() : whole.view(wanted.shape());
  }

  /// Returns whether this is the rank that writes.
  bool write(const fs::path& file, const std::vector<PromisedTensor>& tensors) const {
    if (writes()) {
      fs::create_directories(file.parent_path());
      write_safetensors(file, tensors);
      return true;
    }
    for (const PromisedTensor& tensor : tensors) {
      if (spread_) tensor.make();
    }
    return false;
  }

 private:
  bool writes() const { return model_.grid().world.rank() == 0; }

  /// The rows cross the ranks in pieces, because a GPU may have no room for a whole tensor.
  void gather(const std::string& name, const Tensor& whole) const {
    detail::for_pieces(whole.size(0), whole[0].numel() * whole.element_size(), [&](Range rows) {
      const Tensor target = part_of(whole, rows);
      const Tensor piece = at::zeros(target.sizes(), target.options().device(model_.device()));
      copy_own_rows(name, rows, piece);
      // Each byte comes from one rank, so their sum is exact.
      model_.grid().world.all_reduce(piece.view(at::kByte)).wait();
      if (writes()) target.copy_(piece);
    });
  }

  /// Copies this rank's share of some rows of a tensor to `target`, which holds those rows alone.
  void copy_own_rows(const std::string& name, Range rows, const Tensor& target) const {
    const auto own = own_.find(name);
    if (own == own_.end()) return;
    own->second.for_each_tile([&](const Slice& slice, const Tile& tile, const Tensor& values) {
      const Range common = tile.rows.intersect(rows);
      if (!contributes(slice) || common.size() == 0) return;
      Tile{common.shifted(-rows.begin), tile.columns}.of(target).copy_(
          part_of(values, common.shifted(-tile.rows.begin)));
    });
  }

  bool contributes(const Slice& slice) const {
    const Parameter& parameter = *slice.parameter;
    const RankGrid& grid = model_.grid();
    const Group& replicas = parameter.traits.expert ? grid.expert_data : grid.data;
    return slice.copies.rank() == 0 && (parameter.shard != nullptr || replicas.rank() == 0);
  }

  const Model& model_;
  const SaveOptions& options_;
  std::unique_ptr<Model> whole_;
  std::vector<StoredTensor> all_;
  bool spread_;  // No rank holds all of it.
  std::map<std::string, StoredTensor> own_;
  std::map<std::string, const StoredTensor*> by_name_;
};

using Shard = std::vector<PromisedTensor>;

int64_t bytes_of(const PromisedTensor& tensor) {
  return c10::multiply_integers(tensor.shape) * dtype_bytes(tensor.dtype);
}

/// Keeps the tensors' order, and starts a new shard with each that would pass the limit.
std::vector<Shard> split_into_shards(const std::vector<PromisedTensor>& tensors, int64_t limit) {
  std::vector<Shard> shards;
  int64_t filled = 0;
  for (const PromisedTensor& tensor : tensors) {
    if (shards.empty() || filled + bytes_of(tensor) > limit) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back().push_back(tensor);
    filled += bytes_of(tensor);
  }
  return shards;
}

/// Writes the shards and their index as `transformers` does. Returns whether this rank wrote them.
bool write_shards(const Collector& collector, const std::vector<Shard>& shards,
                  const fs::path& target) {
  if (shards.size() == 1) return collector.write(target / kSingleWeights, shards[0]);
  bool wrote = false;
  int64_t parameters = 0;
  int64_t bytes = 0;
  std::map<std::string, std::string> weight_map;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string name = concat("model-", std::setfill('0'), std::setw(5), i + 1, "-of-",
                                    std::setw(5), shards.size(), ".safetensors");
    wrote = collector.write(target / name, shards[i]);
    for (const PromisedTensor& tensor : shards[i]) {
      weight_map[tensor.name] = name;
      parameters += c10::multiply_integers(tensor.shape);
      bytes += bytes_of(tensor);
    }
  }
  if (!wrote) return false;
  const nlohmann::json index = {
      {"metadata", {{"total_parameters", parameters}, {"total_size", bytes}}},
      {"weight_map", weight_map}};
  write_file(target / kShardIndex, index.dump(2) + "\n");
  fs::remove(target / kSingleWeights);  // Readers would prefer one from an earlier export.
  return true;
}

/// The names that `peft` has for the targets that are the experts' parameters, or for the others.
std::vector<std::string> peft_names(const ModelConfig& config, bool of_experts) {
  std::vector<std::string> names;
  for (const std::string& target : config.lora->targets) {
    if ((target == detail::kExpertsGateUp || target == detail::kExpertsDown) != of_experts)
      continue;
    names.push_back(detail::peft_name(architecture_of(config).naming, target));
  }
  return names;
}

/// `peft` matches a list with the end of each module's name, and a string as a regular expression.
Json target_modules(const ModelConfig& config) {
  const Naming& naming = architecture_of(config).naming;
  std::vector<std::string> modules = peft_names(config, /*of_experts=*/false);
  const auto in_backbone = [&](const std::string& name) { return name.starts_with(naming.prefix); };
  if (modules.empty() || std::ranges::all_of(config.carried_prefixes, in_backbone)) return modules;
  // A vision tower has modules of the same names, and they have no adapters.
  return concat(naming.prefix, naming.blocks, "[0-9]+.(", join(modules, "|"), ")");
}

Json adapter_config(const ModelConfig& config, const std::string& base, bool scalar_head) {
  const Naming& naming = architecture_of(config).naming;
  Json settings = {{"peft_type", "LORA"},
                   {"task_type", scalar_head ? "SEQ_CLS" : "CAUSAL_LM"},
                   {"base_model_name_or_path", base},
                   {"r", config.lora->rank},
                   {"lora_alpha", config.lora->alpha},
                   {"lora_dropout", 0.0},
                   {"bias", "none"},
                   {"fan_in_fan_out", naming.transposed_blocks},
                   {"target_modules", target_modules(config)},
                   {"modules_to_save", scalar_head ? Json::array({"score"}) : Json()}};
  const std::vector<std::string> parameters = peft_names(config, /*of_experts=*/true);
  if (!parameters.empty()) settings["target_parameters"] = parameters;
  return settings;
}

}  // namespace

void save_model(const Model& model, const fs::path& source, const fs::path& target,
                const SaveOptions& options) {
  const Collector collector(model, options);
  std::vector<PromisedTensor> tensors;
  for (const StoredTensor& stored : collector.all()) {
    if (stored.any().is_adapter()) continue;
    tensors.push_back({stored.name, stored.shape(), dtype_of(model, stored),
                       [&] { return collector.merged(stored); }});
  }
  tensors = detail::stack_experts(tensors, architecture_of(model.config()).expert_storage);
  for (PromisedTensor& carried :
       detail::carried_tensors(model.config(), options.carried_from.value_or(source))) {
    tensors.push_back(std::move(carried));
  }
  const int64_t limit = options.shard_bytes.value_or(kDefaultShardBytes);
  if (!write_shards(collector, split_into_shards(tensors, limit), target)) return;
  write_model_config(source, target, std::string(c10::getDtypeNames(model.dtype()).first),
                     collector.has_scalar_head() && !model.config().is_classifier);
  write_stop_tokens(target, model.config().stop_tokens);
  detail::correct_saved_config(model.config(), target);
}

void save_adapter(const Model& model, const std::string& base, const fs::path& target,
                  const SaveOptions& options) {
  const Collector collector(model, options);
  std::vector<PromisedTensor> tensors;
  for (const StoredTensor& stored : collector.all()) {
    if (!stored.any().parameter->traits.trainable) continue;
    tensors.push_back({"base_model.model." + stored.name, stored.shape(), model.dtype(),
                       [&] { return collector.collect(stored); }});
  }
  tensors = detail::stack_expert_adapters(tensors, architecture_of(model.config()).expert_storage);
  if (!collector.write(target / "adapter_model.safetensors", tensors)) return;
  Json config = adapter_config(model.config(), base, collector.has_scalar_head());
  if (options.base_revision) config["revision"] = *options.base_revision;
  write_file(target / "adapter_config.json", config.dump(2) + "\n");
}

}  // namespace ebb
