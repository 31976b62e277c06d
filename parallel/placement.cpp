#include "parallel/placement.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "core/error.h"
#include "core/text.h"

namespace ebb {
namespace {

struct LauncherVariables {
  const char* rank;
  const char* world_size;
  const char* local_rank;
  const char* local_size;
};

// Innermost first: torchrun and mpirun are themselves often started by srun.
constexpr std::array kLaunchers = {
    LauncherVariables{"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    LauncherVariables{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
                      "OMPI_COMM_WORLD_LOCAL_SIZE"},
    LauncherVariables{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID",
                      "SLURM_STEP_TASKS_PER_NODE"},
};

/// The number that the variable starts with. Slurm writes its tasks per node as "8(x2),4".
std::optional<int> number_in(const char* name) {
  const auto text = environment_variable(name);
  if (!text) return std::nullopt;
  int number = -1;
  const char* end = std::from_chars(text->data(), text->data() + text->size(), number).ptr;
  require_input(number >= 0 && (*end == '\0' || *end == '(' || *end == ','), "the variable ", name,
                " is '", *text, "'; expected a whole number");
  return number;
}

/// "gpu03" of "gpu[03-06,09],cpu1".
std::string first_slurm_host(const std::string& list) {
  std::string host;
  for (size_t at = 0; at < list.size() && list[at] != ','; ++at) {
    if (list[at] != '[') {
      host += list[at];
      continue;
    }
    host += list.substr(at + 1, list.find_first_of("-,]", at) - at - 1);
    at = std::min(list.find(']', at), list.size());
  }
  return host;
}

void find_store(Placement& placement) {
  if (const auto host = environment_variable("MASTER_ADDR")) {
    placement.store_host = *host;
  } else if (placement.local_size < placement.world_size) {
    const auto hosts = environment_variable("SLURM_STEP_NODELIST");
    require_input(hosts.has_value(), "the job has ", placement.world_size,
                  " ranks on several machines: set MASTER_ADDR to the address of rank 0's");
    placement.store_host = first_slurm_host(*hosts);
  }
  // Slurm jobs that share a machine need ports of their own.
  if (const auto job = number_in("SLURM_JOB_ID")) placement.store_port = 20000 + *job % 10000;
  placement.store_port = number_in("MASTER_PORT").value_or(placement.store_port);
  require_input(placement.store_port > 0 && placement.store_port < 65536, "MASTER_PORT is ",
                placement.store_port, "; expected 1 to 65535");
  placement.launcher_serves_store = environment_variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
}

}  // namespace

Placement Placement::from_environment() {
  Placement placement;
  for (const LauncherVariables& names : kLaunchers) {
    if (!environment_variable(names.rank) || !environment_variable(names.world_size)) continue;
    placement.rank = *number_in(names.rank);
    placement.world_size = *number_in(names.world_size);
    require_input(placement.rank < placement.world_size, names.rank, " is ", placement.rank,
                  ", but ", names.world_size, " is only ", placement.world_size);
    placement.local_rank = number_in(names.local_rank).value_or(0);
    placement.local_size = number_in(names.local_size).value_or(1);
    placement.launcher_binds_gpus = std::string_view(names.rank).starts_with("SLURM");
    if (placement.world_size > 1) find_store(placement);
    break;
  }
  return placement;
}

}  // namespace ebb
