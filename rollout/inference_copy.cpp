#include "rollout/inference_copy.h"

#include <map>

#include "kernels/fp8.h"
#include "memory/flat_tensors.h"

namespace ebb {
namespace {

int64_t aligned_bytes(const Parameter& parameter) {
  return round_up(parameter.weight.numel() * parameter.weight.element_size(),
                  FlatTensors::kAlignment);
}

}  // namespace

RankGrid InferenceCopy::grid_for(const RankGrid& training) {
  const int tensor_ranks = training.tensor.size();
  const Group replicas =
      Group::fake(training.world.rank() / tensor_ranks, training.world.size() / tensor_ranks);
  return {.world = training.world,
          .data = replicas,
          .tensor = training.tensor,
          .expert_data = replicas};
}

ModelConfig InferenceCopy::config_for(ModelConfig training) {
  training.numerics.fp8_weights = training.numerics.fp8_matmuls;
  return training;
}

int64_t InferenceCopy::bytes(const ParameterSet& parameters) {
  int64_t total = 0;
  for (const Parameter& parameter : parameters) total += aligned_bytes(parameter);
  return total;
}

InferenceCopy::InferenceCopy(const LanguageModel& source, double bucket_size_mb, CopyEngine& engine)
    : source_(source),
      engine_(engine),
      model_(config_for(source.config()), source.parameters().options(), grid_for(source.grid())),
      region_(Region::reserve(source.device(), bytes(model_.parameters()))) {
  std::map<std::string, const Parameter*> held;
  for (const Parameter& parameter : source.parameters()) held[parameter.name] = &parameter;
  std::map<const Parameter*, Parameter*> new_scales;
  for (const Slice& slice : model_.part().slices) {
    if (slice.row_scales == nullptr || !is_needed(source.config().numerics)) continue;
    new_scales[slice.parameter] = slice.row_scales;
    // The stage that holds a weight also sends its scales.
    if (held.contains(slice.parameter->name)) held[slice.row_scales->name] = nullptr;
  }
  std::vector<int64_t> holds;
  for (const Parameter& parameter : model_.parameters()) {
    holds.push_back(held.contains(parameter.name) ? 1 : 0);
  }
  const Group& stages = source.grid().pipeline;
  const std::vector<int64_t> senders =
      to_vector<int64_t>(stages.stack(upload(holds, source.device())).argmax(0));

  int64_t offset = 0;
  auto sender = senders.begin();
  for (Parameter& parameter : model_.parameters()) {
    const int stage = static_cast<int>(*sender++);
    parameter.weight.set_data(
        region_->view(offset, parameter.weight.sizes(), parameter.weight.scalar_type()));
    if (stage == stages.rank() && held.at(parameter.name) != nullptr) {
      own_.push_back({&parameter, held.at(parameter.name), new_scales[&parameter]});
    }
    if (buckets_.empty() || buckets_.back().stage != stage ||
        (bucket_size_mb > 0 && buckets_.back().bytes.size() >= mebibytes(bucket_size_mb))) {
      buckets_.push_back({{offset, offset}, stage});
    }
    offset += aligned_bytes(parameter);
    buckets_.back().bytes.end = offset;
  }
  offload(State::kInferenceCopy);
}

void InferenceCopy::fill() {
  source_.parameters().require_resident("InferenceCopy::fill");
  model_.parameters().require_resident("InferenceCopy::fill");
  const RankGrid& grid = source_.grid();
  for (const auto& [copy, original, row_scales] : own_) {
    const Group holders = original->traits.expert ? grid.expert : Group();
    if (row_scales == nullptr) {
      holders.all_gather(copy->weight, original->read()).wait();
      continue;
    }
    const detail::Fp8Rows quantized = detail::quantize_rows(original->read());
    holders.all_gather(copy->weight, quantized.codes).wait();
    holders.all_gather(row_scales->weight, quantized.scales).wait();
  }
  for (const Bucket& bucket : buckets_) {
    grid.pipeline.broadcast(part_of(region_->flat(), bucket.bytes), bucket.stage).wait();
  }
}

std::set<const Region*> InferenceCopy::regions(State state) const {
  if (state != State::kInferenceCopy) return {};
  return {region_.get()};
}

void InferenceCopy::move_out(State state) {
  if (state == State::kInferenceCopy) engine_.release(region_, engine_.compute().record());
}

void InferenceCopy::move_in(State state) {
  if (state == State::kInferenceCopy) region_->map();
}

}  // namespace ebb
