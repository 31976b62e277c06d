#include "memory/backends.h"

#include <map>
#include <typeinfo>

#include "core/error.h"
#include "core/text.h"
#include "memory/trainer_memory_manager_v2.h"
#include "memory/trainer_memory_manager_v4.h"
#include "optim/layouts.h"

namespace ebb {
namespace {

std::map<std::string, MemoryBackend>& registry() {
  static std::map<std::string, MemoryBackend> backends = {
      {"v1", MemoryBackend::of<BufferLayoutV1, TrainerMemoryManagerV1>()},
      {"v2", MemoryBackend::of<BufferLayoutV2, TrainerMemoryManagerV2>()},
      {"v3", MemoryBackend::of<BufferLayoutV3, TrainerMemoryManagerV3>()},
      {"v4", MemoryBackend::of<BufferLayoutV4, TrainerMemoryManagerV4>()},
  };
  return backends;
}

/// A sharded store comes back by an all-gather, which would overwrite a weight with another rank's
/// unless all ranks of the shard group hold the same one.
void require_shards_within_replicas(const std::string& version,
                                    const DistributedDataParallel& model) {
  for (const Parameter& parameter : model.parameters()) {
    const FlatTensors* holder = FlatTensors::of(Region::of(parameter.weight));
    const int shards = holder != nullptr ? holder->store_shards() : 1;
    const int replicas = model.groups().of(parameter.traits.expert).size();
    require_input(shards <= replicas, "memory.backend: ", version, " would shard the offloaded ",
                  parameter.traits.expert ? "expert " : "weight ", parameter.name, " over ", shards,
                  " ranks, but its replicas are on only ", replicas, ". Use v4");
  }
}

}  // namespace

void register_memory_backend(const std::string& version, MemoryBackend backend) {
  require(backend.layout && backend.make_manager, "memory backend '", version,
          "' needs both a layout and a manager");
  require(version != "auto" && registry().emplace(version, std::move(backend)).second,
          "the memory backend name '", version, "' is taken");
}

std::vector<std::string> memory_backend_versions() {
  std::vector<std::string> versions;
  for (const auto& [version, backend] : registry()) versions.push_back(version);
  return versions;
}

const MemoryBackend& find_memory_backend(const std::string& version) {
  const auto found = registry().find(version);
  require_input(found != registry().end(), "unknown memory backend '", version,
                "'; the known ones are ", join(memory_backend_versions()));
  return found->second;
}

std::string default_memory_backend(const ParameterSet& parameters) {
  const bool has_experts =
      std::ranges::any_of(parameters, [](const Parameter& each) { return each.traits.expert; });
  return has_experts ? "v4" : "v3";
}

std::unique_ptr<BaseTrainerMemoryManager> create_trainer_memory_manager(
    const std::string& version, const TrainerMemoryInputs& inputs) {
  const MemoryBackend& backend = find_memory_backend(version);
  const BufferLayout& expected = *backend.layout;
  const BufferLayout& actual = inputs.model.layout();
  require(typeid(actual) == typeid(expected),
          "create_trainer_memory_manager: the DDP model does not have the layout of ", version);
  std::unique_ptr<BaseTrainerMemoryManager> manager = backend.make_manager(inputs);
  require_shards_within_replicas(version, inputs.model);
  return manager;
}

}  // namespace ebb
