#include "trainer/checkpoint/data_place.h"

#include "trainer/assembly/algorithm_loop.h"

namespace ebb::detail {
namespace {

constexpr const char* kDataOrder = "data_order";

/// A checkpoint that lacks `data_order` was written by a run with a single data set.
Json recorded_sources(const Manifest& manifest) {
  if (manifest.state.contains(kDataOrder)) return manifest.state[kDataOrder].at("sources");
  return Json::array(
      {{{"name", ""}, {"count", 1}, {"weight", 1}, {"crc32c", manifest.state.at("data_crc32c")}}});
}

}  // namespace

Json describe_data_order(const Job& job, const JobInputs& inputs) {
  const std::vector<DataSourceJob> settings = job.data.all_sources();
  Json sources = Json::array();
  int64_t first = 0;
  for (const ExampleOrder::Source& source : inputs.order_sources(job)) {
    sources.push_back({{"name", settings[sources.size()].name},
                       {"count", source.count},
                       {"weight", source.weight},
                       {"crc32c", inputs.data.fingerprint({first, first + source.count})}});
    first += source.count;
  }
  return {{"sources", sources},
          {"step", inputs.order_step},
          {"position", inputs.order_start.position},
          {"taken", inputs.order_start.taken}};
}

void restore_data_order(const Manifest& manifest, JobInputs& inputs) {
  if (!manifest.state.contains(kDataOrder)) return;
  const Json& order = manifest.state[kDataOrder];
  inputs.order_step = order.at("step");
  inputs.order_start = {order.at("position"), order.at("taken").get<std::vector<int64_t>>()};
}

std::vector<std::string> continue_data_order(const Manifest& manifest, const Job& parent,
                                             const Job& job, JobInputs& inputs) {
  restore_data_order(manifest, inputs);
  const Json before = recorded_sources(manifest);
  const Json now = describe_data_order(job, inputs).at("sources");
  if (now == before && job.examples_per_step() == parent.examples_per_step()) return {};

  const auto position_in = [&](const Job& which) {
    return which.algorithm.is_rl() ? manifest.state.at("loop").value(kPromptsTaken, int64_t{0})
                                   : manifest.step * which.train.examples_per_step;
  };
  std::vector<ExampleOrder::Source> sources;
  for (const Json& source : before) sources.push_back({source.at("count"), source.at("weight")});
  const ExampleOrder::Place place =
      ExampleOrder(sources, inputs.order_start).place_at(position_in(parent));

  inputs.order_step = manifest.step;
  inputs.order_start = {position_in(job), {}};
  const std::vector<DataSourceJob> settings = job.data.all_sources();
  std::vector<std::string> changed;
  for (size_t i = 0; i < now.size(); ++i) {
    const auto same = std::find_if(before.begin(), before.end(), [&](const Json& source) {
      return source.at("name") == now[i].at("name") && source.at("crc32c") == now[i].at("crc32c");
    });
    inputs.order_start.taken.push_back(same == before.end() ? 0
                                                            : place.taken[same - before.begin()]);
    if (same == before.end() && !settings[i].train.empty())
      changed.push_back(settings[i].key + ".train");
  }
  return changed;
}

}  // namespace ebb::detail
