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
  const Json host = by_kind(memory, [&](size_t state) { return memory.host_bytes(state); });
  Json phases = Json::array();
  for (size_t phase = 0; phase < request.phases.size(); ++phase) {
    Json device = by_kind(memory, [&](size_t state) { return memory.device_bytes(state, phase); });
    device["kv_cache"] = memory.kv_cache_bytes(phase);
    device["inference_copy"] = bytes_of_kind(memory, State::kInferenceCopy, [&](size_t state) {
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

}  // namespace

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
  std::string text = concat("Memory per rank, for ", layout_as_text(plan.layout), " on ",
                            text_of("device"), ", in ", text_of("precision"), ":\n");
  text += row("phase",
              {"weights", "gradients", "main weights", "moments", "KV cache", "total", "moved"});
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
    cells.insert(cells.end(), {cell(phase["device"]["kv_cache"]), cell(phase["device_bytes"]),
                               cell(phase["moved_bytes"])});
    text += row(phase["name"], cells);
  }
  std::vector<std::string> on_host = kinds_in(first["host"]);
  on_host.insert(on_host.end(), {"-", cell(all["host_bytes"])});
  return text + row("on the host", on_host) + stages_as_text(plan) +
         concat("  Each total includes activations ", activations_as_text(plan.memory), ", window ",
                format_bytes(first["device"]["window"]), " and runtime ",
                format_bytes(first["device"]["runtime"]), ". The budget is ",
                format_bytes(plan.machine.device_budget), ".\n", "  Microbatches have ",
                all["microbatch_tokens"], " tokens in training and ", all["scoring_tokens"],
                " in scoring; recompute is ", text_of("recompute"),
                all["cache_tokens"] > 0 ? concat("; the KV cache holds ", all["cache_tokens"],
                                                 " tokens, for up to ", all["max_rows"], " rows.")
                                        : ".");
}

}  // namespace ebb
