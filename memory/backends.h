#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "memory/base_trainer_memory_manager.h"

namespace ebb {

/// One version of the family: how buffers are laid out, and the manager that moves them.
struct MemoryBackend {
  std::shared_ptr<const BufferLayout> layout;
  std::function<std::unique_ptr<BaseTrainerMemoryManager>(const TrainerMemoryInputs&)> make_manager;

  template <typename Layout, typename Manager>
  static MemoryBackend of() {
    return {std::make_shared<Layout>(),
            [](const TrainerMemoryInputs& inputs) { return std::make_unique<Manager>(inputs); }};
  }
};

/// Lets `memory.backend` name a further version. Call it before any job starts.
void register_memory_backend(const std::string& version, MemoryBackend backend);

/// "v1" to "v4", and those registered.
std::vector<std::string> memory_backend_versions();

/// An unknown version is an InputError that lists the known ones.
const MemoryBackend& find_memory_backend(const std::string& version);

/// What `auto` stands for: "v4" for a model with experts, and "v3" otherwise.
std::string default_memory_backend(const ParameterSet& parameters);

/// The version's manager. The DDP model must have been built with the version's layout.
std::unique_ptr<BaseTrainerMemoryManager> create_trainer_memory_manager(
    const std::string& version, const TrainerMemoryInputs& inputs);

}  // namespace ebb
