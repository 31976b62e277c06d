#include "kernels/hopper_attention.h"

#include <map>

#include "core/cuda/runtime.h"
#include "kernels/attention_schedule.h"
#include "kernels/launch.h"

namespace ebb::detail {

namespace {

namespace hopper = cuda::detail;

template <typename Record>
Tensor upload_records(const std::vector<Record>& records, at::Device device) {
  if (records.empty()) return {};
  const auto words = static_cast<int64_t>(records.size() * sizeof(Record) / sizeof(int32_t));
  const Tensor host = at::empty({words}, at::kInt);
  std::ranges::copy(records, static_cast<Record*>(host.data_ptr()));
  return upload(host, device);
}

/// An AttentionSchedule on the GPU.
struct DeviceSchedule {
  DeviceSchedule(const AttentionSchedule& host, at::Device device)
      : offsets(upload(host.offsets, device)),
        tiles(upload_records(host.tiles, device)),
        runs(upload_records(host.runs, device)),
        merges(upload_records(host.merges, device)),
        merge_count(static_cast<int>(host.merges.size())),
        slots(host.slots) {}

  hopper::AttentionWork work() const {
    return {static_cast<int>(offsets.numel() - 1), offsets.const_data_ptr<int32_t>(),
            static_cast<const hopper::AttentionTile*>(address_of(tiles)),
            static_cast<const hopper::AttentionRun*>(address_of(runs))};
  }

  Tensor offsets, tiles, runs, merges;
  int merge_count;
  int64_t slots;
};

enum class Tiles { kQueries, kKeys };

}  // namespace

struct AttentionSchedules {
  std::map<std::tuple<Tiles, int64_t, int64_t, int64_t, bool, int64_t>, DeviceSchedule> made;
};

namespace {

const DeviceSchedule& schedule_of(Tiles tiles, const Tensor& qkv, const Boundaries& boundaries,
                                  const AttentionRule& rule) {
  if (!boundaries.schedules) boundaries.schedules = std::make_shared<AttentionSchedules>();
  auto& made = boundaries.schedules->made;
  const std::tuple key(tiles, rule.heads, rule.kv_heads, qkv.size(2), rule.causal, rule.window);
  if (const auto found = made.find(key); found != made.end()) return found->second;
  const auto make = tiles == Tiles::kQueries ? schedule_query_tiles : schedule_key_tiles;
  const AttentionSchedule host = make({boundaries.offsets, boundaries.prefixes, rule.heads,
                                       rule.kv_heads, qkv.size(2), rule.causal, rule.window},
                                      cuda::multiprocessors());
  return made.try_emplace(key, host, qkv.device()).first->second;
}

hopper::PackedAttentionArgs args_of(const Tensor& qkv, const Attended& attended,
                                    const Boundaries& boundaries, const AttentionRule& rule) {
  return {.tokens = qkv.size(0),
          .heads = static_cast<int>(rule.heads),
          .kv_heads = static_cast<int>(rule.kv_heads),
          .head_size = static_cast<int>(qkv.size(2)),
          .qkv = address_of(qkv),
          .out = attended.out.data_ptr(),
          .log_sums = attended.saved[0].data_ptr<float>(),
          .query_tiles = schedule_of(Tiles::kQueries, qkv, boundaries, rule).work()};
}

}  // namespace

bool suits_hopper_attention(const Tensor& qkv) {
  return runs_on_gpu(qkv) && qkv.scalar_type() == at::kBFloat16 && qkv.is_contiguous() &&
         hopper::packed_attention_supports(qkv.size(2)) && cuda::is_hopper();
}

Attended attend_on_hopper(const Tensor& qkv, const Boundaries& boundaries,
                          const AttentionRule& rule) {
  Attended attended{at::empty({qkv.size(0), rule.heads, qkv.size(2)}, qkv.options()),
                    {at::empty({rule.heads, qkv.size(0)}, qkv.options().dtype(at::kFloat))}};
  hopper::packed_attention(cuda::current_stream(), args_of(qkv, attended, boundaries, rule));
  return attended;
}

Tensor attend_on_hopper_backward(const Tensor& grad, const Tensor& qkv, const Attended& attended,
                                 const Boundaries& boundaries, const AttentionRule& rule) {
  const Tensor dense_grad = grad.contiguous();
  void* stream = launch_for("attend_packed_backward", {qkv, dense_grad}).stream;
  const DeviceSchedule& keys = schedule_of(Tiles::kKeys, qkv, boundaries, rule);
  const at::TensorOptions floats = qkv.options().dtype(at::kFloat);
  const Tensor row_terms = at::empty({rule.heads, qkv.size(0), 2}, floats);
  const Tensor slots = at::empty({keys.slots, hopper::kAttentionTileRows, 2, qkv.size(2)}, floats);
  Tensor grad_qkv = at::empty_like(qkv);
  const hopper::PackedAttentionGradArgs args{
      args_of(qkv, attended, boundaries, rule),
      address_of(dense_grad),
      grad_qkv.data_ptr(),
      row_terms.data_ptr<float>(),
      keys.work(),
      static_cast<const hopper::AttentionTile*>(address_of(keys.merges)),
      keys.merge_count,
      slots.data_ptr<float>()};
  hopper::packed_attention_query_grads(stream, args);
  hopper::packed_attention_key_grads(stream, args);
  return grad_qkv;
}

}  // namespace ebb::detail
