#include "trainer/planning/report.h"

#include <iomanip>

#include "core/text.h"
#include "kernels/paged_attention.h"

namespace ebb {
namespace {

constexpr std::array kKinds = {
    std::pair{State::kWeights, "weights"}, std::pair{State::kGradBuffers, "gradients"},
    std::pair{State::kMainWeights, "main_weights"}, std::pair{State::kOptimizerStates, "moments"}};

template <typename Bytes>
int64_t bytes_of_kind(const MemoryPlan& memory, State kind, const Bytes& bytes_of) {
  int64_t sum = 0;
  for (size_t state = 0; state < memory.request().states.size(); ++state) {
    sum += memory.request().states[state].what.state == kind ? bytes_of(state) : 0;
  }
  return sum;
}

template <typename Bytes>
Json by_kind(const MemoryPlan& memory, const Bytes& bytes_of) {
  Json sums;
  for (const auto& [kind, name] : kKinds) sums[name] = bytes_of_kind(memory, kind, bytes_of);
  return sums;
}

std::string row(const std::string& label, const std::vector<std::string>& cells) {
  std::string line = concat("  ", std::left, std::setw(14), label);
  for (const std::string& cell : cells) line += concat(std::setw(13), cell);
  return line + "\n";
}

std::string cell(const Json& bytes) { return bytes == 0 ? "-" : format_bytes(bytes); }

Json phases_of(const MemoryPlan& memory) {
  const PlanRequest& request = memory.request();
  Json host = by_kind(memory, [&](size_t state) { return memory.host_bytes(state); });
  host["activations"] = request.activation_store_bytes;
  host["disk_buffer"] = memory.uses_disk() ? request.disk_staging_bytes : 0;
  Json phases = Json::array();
  for (size_t phase = 0; phase < request.phases.size(); ++phase) {
    Json device = by_kind(memory, [&](size_t state) { return memory.device_bytes(state, phase); });
    device["kv_cache"] = memory.kv_cache_bytes(phase);
    device["inference_copy"] = bytes_of_kind(memory, State::kInferenceCopy, [&](size_t state) {
      return memory.device_bytes(state, phase);
    });
    device["layer_window"] = bytes_of_kind(memory, State::kLayerWindow, [&](size_t state) {
      return memory.device_bytes(state, phase);
    });
    device["activations"] = memory.workspace_bytes(phase);
    device["window"] = memory.window_bytes();
    device["runtime"] = request.runtime_bytes;
    phases.push_back({{"name", request.phases[phase].name},
                      {"device_bytes", memory.phase_bytes(phase)},
                      {"host_bytes", memory.host_bytes()},
                      {"moved_bytes", memory.moved_bytes(phase)},
                      {"device", device},
                      {"host", host}});
  }
  return phases;
}

std::string layout_as_text(const Layout& layout) {
  std::string text = concat(layout.ranks);
  if (layout.data_ranks() == layout.ranks && layout.shape.expert == 1) return text;
  return concat(text, " (data ", layout.data_ranks(), ", tensor ", layout.shape.tensor,
                ", pipeline ", layout.shape.pipeline, ", expert ", layout.shape.expert, ")");
}

std::string stages_as_text(const JobPlan& plan) {
  if (plan.stages.size() == 1) return "";
  std::vector<std::string> peaks(plan.stages.size());
  std::ranges::transform(plan.stages, peaks.begin(), [](const MemoryPlan& stage) {
    return format_bytes(stage.device_peak_bytes());
  });
  return "  That is one stage. From the first, the stages peak at " + join(peaks) + ".\n";
}

std::string activations_as_text(const MemoryPlan& memory) {
  const WorkspaceChoice& choice = memory.request().workspaces[memory.workspace()];
  const bool released = std::ranges::any_of(memory.request().phases, [&](const Phase& phase) {
    return memory.releases_workspace(phase);
  });
  return format_bytes(choice.bytes) +
         (released ? concat(" (", format_bytes(*choice.rollout_bytes), " in the rollout)") : "");
}

/// For each role that streams by layer, what it streams.
Json streaming_of(const MemoryPlan& memory) {
  Json roles = Json::object();
  for (const auto& [role, streaming] : memory.request().streaming) {
    if (streaming.weights) roles[role].push_back(streaming.from_files ? "files" : "weights");
    if (streaming.kept_grad_buckets) roles[role].push_back("gradients");
  }
  return roles;
}

std::string verdict_as_text(const JobPlan& plan) {
  if (!plan.fits()) return "does not fit. This is the plan that comes nearest.\n";
  std::string text =
      concat("fits. A step should take about ", detail::format_seconds(plan.expected_step_seconds),
             plan.machine.device.is_cuda() ? " at an H100's rates" : ", very roughly");
  if (plan.decoding_sequences > 0) {
    text += concat(", if responses have their full length. A rank decodes ",
                   plan.decoding_sequences, " such sequences at once");
  }
  if (plan.checkpoint_bytes > 0) {
    text += concat(". Checkpoints need ",
                   format_bytes(plan.most_checkpoints * plan.checkpoint_bytes), " of disk, for ",
                   plan.most_checkpoints, " of ", format_bytes(plan.checkpoint_bytes));
  }
  return text + ".\n";
}

std::string streaming_as_text(const JobPlan& plan) {
  const PlanRequest& request = plan.memory.request();
  std::vector<std::string> streamed;
  for (const auto& [role, streaming] : request.streaming) {
    if (streaming.weights) {
      streamed.push_back(
          concat("the weights of ", role, streaming.from_files ? " from its files" : ""));
    }
    if (streaming.kept_grad_buckets) streamed.push_back("gradients of " + role);
  }
  if (request.activation_store_bytes > 0) {
    streamed.push_back(format_bytes(request.activation_store_bytes) + " of activations");
  }
  std::string text;
  if (!streamed.empty()) text += "\n  Streamed by layer: " + join(streamed) + ".";
  if (plan.sizes.wave_microbatches > 1) {
    text += concat("\n  In training, up to ", plan.sizes.wave_microbatches,
                   " microbatches pass through each layer together.");
  }
  if (plan.memory.defers_write_back(kPolicyRole)) {
    text += "\n  The policy's moments are written back beside the rollout.";
  }
  return text;
}

}  // namespace

std::string detail::format_seconds(double seconds) {
  return format_fixed(seconds, seconds < 0.1 ? 3 : seconds < 100 ? 1 : 0) + " s";
}

Json plan_as_json(const JobPlan& plan) {
  const MemoryPlan& memory = plan.memory;
  Json stages = Json::array();
  for (const MemoryPlan& stage : plan.stages) {
    stages.push_back({{"device_peak_bytes", stage.device_peak_bytes()},
                      {"host_bytes", stage.host_bytes()},
                      {"phases", phases_of(stage)}});
  }
  return {{"fits", plan.fits()},
          {"device_peak_bytes", memory.device_peak_bytes()},
          {"host_bytes", memory.host_bytes()},
          {"disk_bytes", memory.disk_bytes()},
          {"expected_step_seconds", plan.expected_step_seconds},
          {"decoding_sequences", plan.decoding_sequences},
          {"checkpoint_bytes", plan.checkpoint_bytes},
          {"checkpoint_disk_bytes", plan.most_checkpoints * plan.checkpoint_bytes},
          {"streaming", streaming_of(memory)},
          {"wave_microbatches", plan.sizes.wave_microbatches},
          {"device_budget_bytes", plan.machine.device_budget},
          {"device", plan.machine.device.is_cuda() ? "cuda" : "cpu"},
          {"precision", precision_name(plan.machine.dtype)},
          {"ranks", plan.machine.ranks},
          {"microbatch_tokens", plan.sizes.microbatch_tokens},
          {"scoring_tokens", plan.sizes.scoring_tokens},
          {"recompute",
           std::array{"none", "selective", "full"}.at(static_cast<size_t>(plan.sizes.recompute))},
          {"cache_tokens", (plan.sizes.cache_pages - 1) * kPageTokens},
          {"max_rows", plan.sizes.decode_rows},
          {"phases", phases_of(memory)},
          {"stages", stages}};
}

std::string plan_as_text(const JobPlan& plan) {
  const Json all = plan_as_json(plan);
  const auto text_of = [&](const char* key) { return all[key].get<std::string>(); };
  const Json& first = all["phases"][0];
  std::string text =
      concat(verdict_as_text(plan), "Memory per rank, for ", layout_as_text(plan.layout), " on ",
             text_of("device"), ", in ", text_of("precision"), ":\n");
  text += row("phase", {"weights", "gradients", "main weights", "moments", "KV cache",
                        "layer window", "total", "moved"});
  const auto kinds_in = [](const Json& place) {
    std::vector<std::string> cells(kKinds.size());
    std::ranges::transform(kKinds, cells.begin(),
                           [&](const auto& kind) { return cell(place[kind.second]); });
    return cells;
  };
  for (const Json& phase : all["phases"]) {
    std::vector<std::string> cells = kinds_in(phase["device"]);
    // The inference copy shows among the weights.
    cells[0] = cell(phase["device"]["weights"].get<int64_t>() +
                    phase["device"]["inference_copy"].get<int64_t>());
    cells.insert(cells.end(),
                 {cell(phase["device"]["kv_cache"]), cell(phase["device"]["layer_window"]),
                  cell(phase["device_bytes"]), cell(phase["moved_bytes"])});
    text += row(phase["name"], cells);
  }
  std::vector<std::string> on_host = kinds_in(first["host"]);
  on_host.insert(on_host.end(), {"-", "-", cell(all["host_bytes"])});
  text += row("on the host", on_host);
  if (plan.memory.disk_bytes() > 0) {
    std::vector<std::string> on_disk =
        kinds_in(by_kind(plan.memory, [&](size_t state) { return plan.memory.disk_bytes(state); }));
    on_disk.insert(on_disk.end(), {"-", "-", cell(all["disk_bytes"])});
    text += row("on the disk", on_disk);
  }
  return text + stages_as_text(plan) +
         concat("  Each total includes activations ", activations_as_text(plan.memory), ", window ",
                format_bytes(first["device"]["window"]), " and runtime ",
                format_bytes(first["device"]["runtime"]), ". The budget is ",
                format_bytes(plan.machine.device_budget), ".\n", "  Microbatches have ",
                all["microbatch_tokens"], " tokens in training and ", all["scoring_tokens"],
                " in scoring; recompute is ", text_of("recompute"),
                all["cache_tokens"] > 0 ? concat("; the KV cache holds ", all["cache_tokens"],
                                                 " tokens, for up to ", all["max_rows"], " rows.")
                                        : ".",
                streaming_as_text(plan));
}

}  // namespace ebb
