#include "model/files/stacked_experts.h"

#include "core/error.h"
#include "model/files/block_scales.h"

namespace ebb::detail {
namespace {

const std::string kExperts = ".experts.";
const std::string kGateUp = "gate_up_proj";

/// The parts of "model.layers.0.mlp.experts.3.gate_proj.weight".
struct ExpertName {
  static std::optional<ExpertName> of(const std::string& name) {
    if (name.find(kExperts) == std::string::npos) return std::nullopt;
    const size_t index = name.find(kExperts) + kExperts.size();
    const size_t projection = name.find('.', index) + 1;
    const size_t suffix = name.find('.', projection);
    return ExpertName{name.substr(0, index), name.substr(projection, suffix - projection),
                      name.substr(suffix)};
  }

  bool is_down() const { return projection == "down_proj"; }

  /// Whether the stack has a gate and an up projection for each expert.
  bool is_paired() const { return !is_down() && projection != kGateUp; }

  std::string stem;  ///< It ends with ".experts.".
  std::string projection;
  std::string suffix;
};

/// The tensors of one block's experts that make one stack, in the order of their experts.
struct Stack {
  /// [experts, outputs], and then a matrix's inputs.
  std::vector<int64_t> shape() const {
    const int64_t each = name.is_paired() ? 2 : 1;
    std::vector<int64_t> sizes = parts[0].shape;
    sizes[0] *= each;
    sizes.insert(sizes.begin(), std::ssize(parts) / each);
    return sizes;
  }

  Tensor make(ExpertStorage storage) const {
    Tensor stacked = at::empty(shape(), parts[0].dtype);
    for (int64_t i = 0; i < std::ssize(parts); ++i) {
      Tensor place = name.is_paired() ? half_of(stacked[i / 2], i % 2, storage) : stacked[i];
      place.copy_(parts[i].make());
    }
    return stacked;
  }

  /// The rows of the gate (0) or of the up projection (1) among an expert's outputs.
  static Tensor half_of(const Tensor& outputs, int64_t half, ExpertStorage storage) {
    if (storage == ExpertStorage::kInterleaved) return outputs.slice(0, half, std::nullopt, 2);
    return part_of(outputs, Range{0, outputs.size(0)}.part(half, 2));
  }

  ExpertName name;
  std::vector<PromisedTensor> parts;
};

/// Puts what `promise` makes of each stack in the place of its parts, which follow each other.
std::vector<PromisedTensor> with_stacks(
    const std::vector<PromisedTensor>& tensors,
    const std::function<PromisedTensor(const Stack&)>& promise) {
  std::vector<PromisedTensor> result;
  for (auto next = tensors.begin(); next != tensors.end();) {
    const auto name = ExpertName::of(next->name);
    if (!name) {
      result.push_back(*next++);
      continue;
    }
    const auto end = std::find_if_not(next, tensors.end(), [&](const PromisedTensor& tensor) {
      const auto other = ExpertName::of(tensor.name);
      return other && other->stem == name->stem && other->is_down() == name->is_down() &&
             other->suffix == name->suffix;
    });
    result.push_back(promise({*name, {next, end}}));
    next = end;
  }
  return result;
}

/// What a stack's name may have after its projection, and what each expert's name then has.
struct StackedForm {
  std::string ending;
  std::string suffix;
  int64_t dimensions;
};

/// Adds each expert's part of the stacked lora_A and lora_B of one of a block's two parameters.
void add_expert_adapters(const std::string& stem, const Tensor& down, const Tensor& up,
                         const ModelConfig& config, TensorMap& tensors) {
  const int64_t count = config.experts->count;
  const int64_t size = config.experts->mlp_size;
  // The names tell only the order in which `peft` wrapped the parameters, so the shapes decide.
  const bool is_down = up.size(0) == config.hidden_size && down.size(1) == size;
  const bool is_gate_up = up.size(0) == 2 * size && down.size(1) == config.hidden_size;
  require_input((is_down || is_gate_up) && down.size(0) == up.size(1) && up.size(1) % count == 0,
                "the adapter on '", stem.substr(0, stem.size() - 1), "' has the shapes ",
                down.sizes(), " and ", up.sizes(),
                ", which fit neither gate_up_proj nor down_proj of the base model's experts");
  const ExpertStorage storage = architecture_of(config).expert_storage;
  for (int64_t expert = 0; expert < count; ++expert) {
    const auto add = [&](const std::string& leaf, const Tensor& tensor) {
      const std::string name = concat(stem, expert, ".", leaf, ".weight");
      require_input(tensors.emplace(name, tensor).second, "tensor '", name, "' is stored twice");
    };
    add((is_down ? "down_proj" : kGateUp) + ".lora_A",
        part_of(down, Range{0, down.size(0)}.part(expert, count)));
    const Tensor outputs = up.slice(1, expert, std::nullopt, count);
    if (is_down) {
      add("down_proj.lora_B", outputs);
      continue;
    }
    add("gate_proj.lora_B", Stack::half_of(outputs, 0, storage));
    add("up_proj.lora_B", Stack::half_of(outputs, 1, storage));
  }
}

}  // namespace

TensorMap unstack_experts(const TensorMap& stored, ExpertStorage storage) {
  const std::array<StackedForm, 4> forms = {
      {{"_proj", ".weight", 3},
       {"_proj_bias", ".bias", 2},
       {"_proj_blocks", ".weight", 4},
       {"_proj_scales", concat(".weight", kScalesSuffix), 3}}};
  TensorMap tensors;
  for (const auto& entry : stored) {
    const std::string& name = entry.first;
    const Tensor& tensor = entry.second;
    const std::string stem = name.substr(0, name.rfind('.') + 1);
    const auto form = std::ranges::find_if(forms, [&](const StackedForm& each) {
      return name.ends_with(each.ending) && tensor.dim() == each.dimensions;
    });
    if (!stem.ends_with(kExperts) || form == forms.end() || tensor.numel() == 0) {
      tensors[name] = tensor;
      continue;
    }
    const std::string projection =
        name.substr(stem.size(), name.size() - form->ending.size() - stem.size()) + "_proj";
    // MXFP4 blocks have the outputs first, also where unquantized matrices do not.
    const bool transposed = storage == ExpertStorage::kInterleaved && form == forms.begin();
    for (int64_t expert = 0; expert < tensor.size(0); ++expert) {
      const Tensor own = transposed ? tensor[expert].t() : tensor[expert];
      const auto name_of = [&](const std::string& part) {
        return concat(stem, expert, ".", part, form->suffix);
      };
      if (projection != kGateUp) {
        tensors[name_of(projection)] = own;
        continue;
      }
      tensors[name_of("gate_proj")] = Stack::half_of(own, 0, storage);
      tensors[name_of("up_proj")] = Stack::half_of(own, 1, storage);
    }
  }
  return tensors;
}

std::vector<PromisedTensor> stack_experts(const std::vector<PromisedTensor>& tensors,
                                          ExpertStorage storage) {
  if (storage == ExpertStorage::kOneByOne) return tensors;
  return with_stacks(tensors, [storage](const Stack& stack) {
    const bool is_bias = stack.name.suffix == ".bias";
    const bool transposed = storage == ExpertStorage::kInterleaved && !is_bias;
    std::vector<int64_t> shape = stack.shape();
    if (transposed) std::swap(shape[1], shape[2]);
    return PromisedTensor{concat(stack.name.stem, stack.name.is_down() ? "down_proj" : kGateUp,
                                 is_bias ? "_bias" : ""),
                          shape, stack.parts[0].dtype, [=] {
                            return transposed ? stack.make(storage).mT() : stack.make(storage);
                          }};
  });
}

std::vector<PromisedTensor> stack_expert_adapters(const std::vector<PromisedTensor>& tensors,
                                                  ExpertStorage storage) {
  const bool adapts_down = std::ranges::any_of(tensors, [](const PromisedTensor& tensor) {
    const auto name = ExpertName::of(tensor.name);
    return name && name->is_down();
  });
  return with_stacks(tensors, [=](const Stack& stack) -> PromisedTensor {
    // `peft` wraps the experts' module once for each parameter, and gate_up_proj comes first.
    const bool is_inner = adapts_down && !stack.name.is_down();
    const std::string name =
        concat(stack.name.stem, is_inner ? "base_layer." : "", stack.name.suffix.substr(1));
    const std::vector<int64_t> shape = stack.shape();
    const at::ScalarType dtype = stack.parts[0].dtype;
    // lora_A is [experts x rank, inputs], and lora_B is [outputs, rank x experts].
    if (stack.name.suffix == ".lora_A.weight") {
      return {name, {shape[0] * shape[1], shape[2]}, dtype, [=] {
                return stack.make(storage).flatten(0, 1);
              }};
    }
    return {name, {shape[1], shape[2] * shape[0]}, dtype, [=] {
              return stack.make(storage).permute({1, 2, 0}).flatten(1);
            }};
  });
}

TensorMap unstack_expert_adapters(const TensorMap& stored, const ModelConfig& config) {
  TensorMap tensors = stored;
  if (!config.experts) return tensors;
  for (const auto& [name, down] : stored) {
    const std::string stem = name.substr(0, name.rfind(kExperts)) + kExperts;
    for (const char* wrapper : {"", "base_layer."}) {
      if (name != stem + wrapper + "lora_A.weight") continue;
      const std::string partner = stem + wrapper + "lora_B.weight";
      add_expert_adapters(stem, down, stored.at(partner), config, tensors);
      tensors.erase(name);
      tensors.erase(partner);
    }
  }
  return tensors;
}

}  // namespace ebb::detail
