#include "optim/mixed_precision_optimizer.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "core/backing_store.h"
#include "core/error.h"

namespace ebb {
namespace {

using detail::StoredSlot;

// A restore converts its pieces on the host, so they are kept small.
constexpr int64_t kMostRestoredElements = 16 << 20;

Tensor new_state(at::Device device, int64_t bytes, at::ScalarType dtype, bool offloaded) {
  return (offloaded ? Region::reserve(device, bytes) : Region::zeros(device, bytes))->flat(dtype);
}

/// The dtype of a bucket's main weights, unless its weights are their own.
std::optional<at::ScalarType> main_dtype(const Bucket& bucket, const OptimizerOptions& options) {
  std::set<at::ScalarType> dtypes;
  for (const Slot& slot : bucket.slots()) dtypes.insert(slot.parameter->weight.scalar_type());
  dtypes.erase(at::kFloat);
  if (dtypes.empty()) return std::nullopt;
  return options.stores_remainders && dtypes == std::set{at::kBFloat16} ? at::kShort : at::kFloat;
}

bool has_remainders(const StoredSlot& slot) {
  return slot.main_weights.defined() && slot.main_weights.scalar_type() == at::kShort;
}

void copy_weights_to_main(const StoredSlot& slot) {
  if (!slot.main_weights.defined()) return;
  has_remainders(slot) ? slot.main_weights.zero_() : slot.main_weights.copy_(slot.weight);
}

detail::StateAccess update_access(bool writes_moments) {
  using Access = detail::StateAccess;
  return {.weights = Access::kWrite,
          .grads = Access::kRead,
          .main_weights = Access::kWrite,
          .moments = writes_moments ? Access::kWrite : Access::kRead};
}

Tensor values_of(const Tensor& flat) {
  return flat.defined() ? detail::in_memory(held_elements(flat).values) : flat;
}

}  // namespace

MixedPrecisionOptimizer::MixedPrecisionOptimizer(DistributedDataParallel& model,
                                                 OptimizerOptions options, OwnedPart owned_part)
    : model_(model), options_(options), scaler_(options.loss_scale) {
  const at::Device device = model.parameters().options().device();
  const at::ScalarType moment_dtype =
      std::array{at::kFloat, at::kBFloat16, at::kByte}.at(static_cast<size_t>(options.moments));
  for (const auto& bucket : model.buckets()) {
    BucketState& state = state_.emplace_back(BucketState{bucket.get(), owned_part(*bucket)});
    const int64_t count = state.owned.size();
    if (const auto dtype = main_dtype(*bucket, options)) {
      state.main_weights =
          new_state(device, count * dtype_bytes(*dtype), *dtype, options.starts_offloaded);
    }
    state.moments =
        new_state(device, detail::moment_bytes(options.moments, count, std::ssize(bucket->slots())),
                  moment_dtype, options.starts_offloaded);
  }
}

StepResult MixedPrecisionOptimizer::step(double learning_rate) {
  begin_pass("optimizer step", /*with_moments=*/true);
  model_.finish_grad_sync();
  const double unscale = 1 / loss_scale();
  const double grad_norm = scaled_grad_norm() * unscale;
  const bool skipped = !std::isfinite(grad_norm);
  if (scaler_) scaler_->update(skipped);
  if (!skipped) {
    const double limit = options_.max_grad_norm;
    const double clip = limit > 0 ? std::min(1.0, limit / (grad_norm + 1e-6)) : 1;
    const AdamWStep step{.lr = learning_rate,
                         .beta1 = options_.beta1,
                         .beta2 = options_.beta2,
                         .eps = options_.eps,
                         .grad_scale = unscale * clip,
                         .step = ++steps_taken_};
    update_weights(step);
    update_deferred_moments(step);
  }
  model_.zero_grads();
  return {grad_norm, skipped};
}

/// A gather of the weights may overwrite the gradients, which the second pass would need.
bool MixedPrecisionOptimizer::defers_write_back(const BucketState& state) const {
  return defers_write_back_ && !is_resident(state.moments) &&
         state.owned.size() == state.bucket->capacity();
}

void MixedPrecisionOptimizer::update_weights(AdamWStep step) {
  const std::set<const Parameter*> rewritten = rewritten_weights();
  // A bucket's gather runs beside the next one's update.
  const Bucket* last = nullptr;
  Collective gather;
  const auto finish_last = [&] {
    gather.wait();
    if (last != nullptr) remember_weights(*last);
  };
  for (const BucketState& state : std::views::reverse(state_)) {
    step.writes_moments = !defers_write_back(state);
    for_each_slot(state, update_access(step.writes_moments), [&](const StoredSlot& slot) {
      if (rewritten.contains(&slot.parameter)) copy_weights_to_main(slot);
      update(slot, step);
    });
    finish_last();
    last = state.bucket;
    gather = start_gather(*last);
  }
  finish_last();
  weights_updated_ = Stream::current(model_.parameters().options().device()).record();
}

std::vector<Tensor> MixedPrecisionOptimizer::offloaded_moments() const {
  require(streamer_ != nullptr, "offloaded_moments: the optimizer has no streamer");
  std::vector<Tensor> moments;
  for (const BucketState& state : std::views::reverse(state_)) {
    const detail::StatePieces pieces(*state.bucket, state.owned, state.main_weights, state.moments,
                                     update_access(/*writes_moments=*/false));
    std::ranges::copy(pieces.streamed_moments(*streamer_, piece_limit(state)),
                      std::back_inserter(moments));
  }
  return moments;
}

void MixedPrecisionOptimizer::update_deferred_moments(AdamWStep step) const {
  if (streamer_ == nullptr) return;
  streamer_->begin_pass();
  step.writes_weights = false;
  for (const BucketState& state : state_) {
    if (!defers_write_back(state)) continue;
    for_each_slot(state,
                  {.weights = Access::kRead, .grads = Access::kRead, .moments = Access::kWrite},
                  [&](const StoredSlot& slot) { update(slot, step); });
  }
}

Collective MixedPrecisionOptimizer::start_gather(const Bucket& bucket) const {
  if (model_.streamer() == nullptr) return share_weights(bucket);
  if (!model_.options().use_distributed_optimizer || bucket.group().size() == 1) return {};
  model_.streamer()->with_weights(bucket, [&] { share_weights(bucket).wait(); });
  streamer_->begin_pass();  // The next bucket's weights may lie in a store that was just written.
  return {};
}

void MixedPrecisionOptimizer::reload_main_weights() {
  begin_pass("reload_main_weights", /*with_moments=*/false);
  for (const BucketState& state : state_) {
    if (state.main_weights.defined()) {
      const bool reads = state.main_weights.scalar_type() == at::kFloat;
      for_each_slot(
          state, {.weights = reads ? Access::kRead : Access::kNone, .main_weights = Access::kWrite},
          copy_weights_to_main);
    }
    remember_weights(*state.bucket);
  }
}

std::vector<StoredSlot> MixedPrecisionOptimizer::stored_slots() const {
  const Access access{
      .weights = Access::kRead, .main_weights = Access::kRead, .moments = Access::kRead};
  std::vector<StoredSlot> slots;
  for (const BucketState& state : state_) {
    detail::StatePieces(*state.bucket, state.owned, state.main_weights, state.moments, access)
        .visit_in_place(state.bucket->shard(),
                        [&](const StoredSlot& slot) { slots.push_back(slot); });
  }
  return slots;
}

std::vector<MixedPrecisionOptimizer::SlotState> MixedPrecisionOptimizer::own_slots() const {
  std::vector<SlotState> slots;
  for (const StoredSlot& stored : stored_slots()) {
    const detail::StoredMoments& moments = stored.moments;
    SlotState slot{stored.parameter, stored.elements, stored.main_weights, moments.exp_avg,
                   moments.exp_avg_sq};
    if (has_remainders(stored)) {
      stored.parameter.await_update();
      slot.main_weights =
          detail::join_weights(values_of(stored.weight), values_of(stored.main_weights));
    }
    if (options_.moments != MomentPrecision::kFp32) {
      std::tie(slot.exp_avg, slot.exp_avg_sq) =
          detail::decode_moments({values_of(moments.exp_avg), values_of(moments.exp_avg_sq),
                                  values_of(moments.scales), moments.phase});
    }
    slots.push_back(slot);
  }
  return slots;
}

void MixedPrecisionOptimizer::restore(const Counters& counters,
                                      const std::function<void(const SlotState&)>& fill) {
  restore_slots(counters, Access::kRead, [&](const StoredSlot& stored) {
    const auto in_fp32 = [&](const Tensor& state) {
      const bool is_fp32 = !state.defined() || state.scalar_type() == at::kFloat;
      // `fill` leaves out padding, such as that of a vocabulary.
      return is_fp32 ? state : at::zeros({stored.elements.size()}, at::kFloat);
    };
    const SlotState slot{stored.parameter, stored.elements, in_fp32(stored.main_weights),
                         in_fp32(stored.moments.exp_avg), in_fp32(stored.moments.exp_avg_sq)};
    fill(slot);
    if (has_remainders(stored)) {
      stored.main_weights.copy_(detail::remainders_between(stored.weight, slot.main_weights));
    }
    if (options_.moments == MomentPrecision::kFp32) return;
    stored.moments.copy_from(detail::encode_moments(slot.exp_avg, slot.exp_avg_sq, stored.moments));
  });
}

void MixedPrecisionOptimizer::restore_stored(const Counters& counters,
                                             const detail::StatePieces::Visit& fill) {
  restore_slots(counters, Access::kNone, fill);
}

void MixedPrecisionOptimizer::restore_slots(const Counters& counters, Access::Use weights,
                                            const detail::StatePieces::Visit& fill) {
  begin_pass("restore", /*with_moments=*/true);
  steps_taken_ = counters.steps_taken;
  if (scaler_) scaler_->restore(counters.loss_scale);
  for (const BucketState& state : state_) {
    for_each_slot(state,
                  {.weights = weights, .main_weights = Access::kWrite, .moments = Access::kWrite},
                  fill, kMostRestoredElements);
    remember_weights(*state.bucket);
  }
}

void MixedPrecisionOptimizer::begin_pass(std::string_view operation, bool with_moments) const {
  if (model_.streamer() != nullptr) model_.streamer()->settle();
  model_.parameters().require_resident(operation);
  model_.parameters().await_updates();
  for (Parameter& parameter : model_.parameters()) parameter.allocate();
  if (streamer_ != nullptr) return streamer_->begin_pass();
  for (const BucketState& state : state_) {
    require_resident(state.main_weights, operation, "the main weights");
    if (with_moments) require_resident(state.moments, operation, "the optimizer states");
  }
}

int64_t MixedPrecisionOptimizer::piece_limit(const BucketState& state) const {
  // Compact state takes more elements to a piece. A streamer from outside expects only fp32 state.
  const bool is_compact = options_.stores_remainders || options_.moments != MomentPrecision::kFp32;
  const bool streams =
      streamer_ != nullptr && !(is_resident(state.main_weights) && is_resident(state.moments));
  return streams && !is_compact ? streamer_->piece_elements() : INT64_MAX;
}

void MixedPrecisionOptimizer::for_each_slot(const BucketState& state, Access access,
                                            const detail::StatePieces::Visit& visit,
                                            int64_t most) const {
  detail::StatePieces(*state.bucket, state.owned, state.main_weights, state.moments, access)
      .visit_on_device(streamer_, std::min(most, piece_limit(state)), visit);
}

std::set<const Parameter*> MixedPrecisionOptimizer::rewritten_weights() const {
  std::set<const Parameter*> rewritten;
  for (const Parameter& parameter : model_.parameters()) {
    const auto known = weight_versions_.find(&parameter);
    if (known == weight_versions_.end() || known->second != parameter.weight._version()) {
      rewritten.insert(&parameter);
    }
  }
  return rewritten;
}

void MixedPrecisionOptimizer::remember_weights(const Bucket& bucket) {
  const Event written = Stream::current(bucket.grad_region()->device()).record();
  for (const Slot& slot : bucket.slots()) {
    mark_written(slot.parameter->weight);  // Also where only other ranks updated it.
    weight_versions_[slot.parameter] = slot.parameter->weight._version();
    slot.parameter->written = written;
  }
}

Tensor MixedPrecisionOptimizer::squared_grad_norm(const Tensor& grads) const {
  if (is_resident(grads)) return squared_norm(grads);
  const int64_t rows = std::max<int64_t>(streamer_->piece_elements() / detail::kNormRow, 1);
  std::vector<Tensor> norms;
  for (const Tensor& piece : grads.split(rows * detail::kNormRow)) {
    streamer_->visit_parts({piece}, {false}, [&](const std::vector<Tensor>& on_device) {
      norms.push_back(detail::row_norms(on_device[0]));
    });
  }
  return detail::sum_of_squares(at::cat(norms), grads.numel());
}

double MixedPrecisionOptimizer::scaled_grad_norm() const {
  if (streamer_ != nullptr) streamer_->begin_pass();  // The reduction may have stored gradients.
  const Tensor squares = at::zeros({1}, model_.parameters().options().dtype(at::kDouble));
  for (const BucketState& state : state_) {
    for (const Range run : model_.counted_part(*state.bucket)) {
      squares.add_(squared_grad_norm(part_of(state.bucket->grads(), run)));
    }
  }
  return std::sqrt(model_.groups().all.sum(squares).item<double>());
}

void MixedPrecisionOptimizer::update(const StoredSlot& slot, AdamWStep step) const {
  step.weight_decay = slot.parameter.traits.decays ? options_.weight_decay : 0;
  adamw({.weight = slot.weight,
         .grad = slot.grad,
         .main = slot.weight.scalar_type() == at::kFloat ? slot.weight : slot.main_weights,
         .exp_avg = slot.moments.exp_avg,
         .exp_avg_sq = slot.moments.exp_avg_sq,
         .moment_scales = slot.moments.scales,
         .block_phase = slot.moments.phase},
        step);
}

}  // namespace ebb
