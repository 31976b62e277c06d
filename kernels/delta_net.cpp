#include "kernels/delta_net.h"

#include "kernels/cuda/delta_net.h"
#include "kernels/delta_net_reference.h"
#include "kernels/launch.h"

namespace ebb::detail {
namespace {

namespace gpu = cuda::detail;

constexpr int64_t kNormBackwardBlocks = 1024;

bool uses_kernels(const Tensor& input, const DeltaNetRule& rule) {
  return runs_on_gpu(input) && rule.has_kernels(input.scalar_type());
}

/// The kernels read these two in packs of 8 bytes, and some memory managers align no weight.
DeltaNetWeights aligned(DeltaNetWeights weights) {
  for (Tensor* weight : {&weights.convolution, &weights.norm}) {
    if (reinterpret_cast<uintptr_t>(address_of(*weight)) % 8 != 0) *weight = weight->clone();
  }
  return weights;
}

gpu::DeltaLayer layer_of(const Tensor& input, const DeltaNetWeights& weights,
                         const DeltaNetRule& rule) {
  return {static_cast<int>(rule.key_heads), static_cast<int>(rule.value_heads),
          static_cast<float>(rule.eps),     address_of(input),
          address_of(weights.convolution),  address_of(weights.norm)};
}

void* stream_for(const Tensor& input, const DeltaNetWeights& weights) {
  return launch_for("delta_net", {input, weights.convolution, weights.log_decay_rate,
                                  weights.step_bias, weights.norm})
      .stream;
}

/// The kernels' pass over a packed batch. Its constructor runs those that need no state.
class ChunkedPass {
 public:
  /// The tensors of one direction's scans.
  struct Scanned {
    Tensor out;
    Tensor updates;
    Tensor chunk_states;
  };

  ChunkedPass(const Tensor& input, const DeltaNetWeights& weights, const DeltaNetRule& rule,
              const DeltaSegments& segments, Tensor histories)
      : input_(input),
        weights_(aligned(weights)),
        rule_(rule),
        segments_(segments),
        stream_(stream_for(input, weights)),
        layer_(layer_of(input, weights_, rule)),
        histories_(std::move(histories)),
        log_decay_(delta_log_decay(input, weights, rule).contiguous()),
        beta_(rule.beta_logits(input).to(at::kFloat).sigmoid_().contiguous()),
        qkv_(input.new_empty({tokens(), rule.channels()})),
        gates_(floats({chunk_heads(), gpu::kDeltaChunkGates, gpu::kDeltaChunkTokens})),
        matrices_(
            input.new_empty({chunk_heads(), 2, gpu::kDeltaChunkTokens, gpu::kDeltaChunkTokens})),
        chunks_{static_cast<int>(segments.chunks.size(0)),
                static_cast<const gpu::DeltaChunk*>(address_of(segments.chunks)),
                address_of(histories_),
                log_decay_.const_data_ptr<float>(),
                beta_.const_data_ptr<float>(),
                qkv_.data_ptr(),
                gates_.data_ptr<float>(),
                matrices_.data_ptr()} {
    gpu::delta_convolve(stream_, layer_, chunks_);
    gpu::delta_chunk_matrices(stream_, layer_, chunks_);
  }

  /// Without `cached_states`, the states that prefixes hand on are temporaries.
  Tensor forward(const Tensor& cached_states) const {
    const Scanned scanned{new_heads()};
    scan(gpu::delta_scan, segments_.forward_launches, scanned,
         cached_states.defined() ? cached_states : new_states(segments_.forward_states));
    Tensor out = new_heads();
    gpu::delta_gated_norm(stream_, layer_, tokens(), address_of(scanned.out), out.data_ptr());
    return out;
  }

  DeltaNetGrads backward(const Tensor& grad) const {
    const Tensor of_input = at::empty_like(input_);
    const Tensor of_qkv = at::empty_like(qkv_);
    const Tensor of_log_decay = at::empty_like(log_decay_);
    const Tensor of_beta_logits = at::empty_like(beta_);
    const Tensor of_histories = floats(histories_.sizes());
    const Tensor of_convolution = floats({chunks_.count, rule_.channels(), rule_.history + 1});
    const Tensor of_norm = floats({std::min(tokens(), kNormBackwardBlocks), rule_.value_size});
    const gpu::DeltaGrads grads{of_input.data_ptr(),
                                of_qkv.data_ptr(),
                                of_log_decay.data_ptr<float>(),
                                of_beta_logits.data_ptr<float>(),
                                of_histories.data_ptr<float>(),
                                of_convolution.data_ptr<float>(),
                                of_norm.data_ptr<float>(),
                                static_cast<int>(of_norm.size(0))};

    const Scanned forward = new_scanned();
    const Scanned backward = new_scanned();
    scan(gpu::delta_scan, segments_.forward_launches, forward,
         new_states(segments_.forward_states));
    gpu::delta_gated_norm_backward(stream_, layer_, tokens(), address_of(forward.out),
                                   address_of(grad), backward.out.data_ptr(), grads);
    scan(gpu::delta_scan_backward, segments_.backward_launches, backward,
         new_states(segments_.backward_states));
    gpu::delta_chunk_grads(stream_, layer_, chunks_, args_of(forward), args_of(backward), grads);
    gpu::delta_convolve_backward(stream_, layer_, chunks_, grads);

    segments_.add_history_grads(of_histories, rule_.convolved(of_input));
    const Tensor of_steps = (rule_.steps(input_).to(at::kFloat) + weights_.step_bias)
                                .sigmoid_()
                                .mul_(of_log_decay)
                                .mul_(-weights_.log_decay_rate.to(at::kFloat).exp());
    rule_.steps(of_input).copy_(of_steps);
    rule_.beta_logits(of_input).copy_(of_beta_logits);
    return {of_input,
            {of_convolution.sum(0), (of_log_decay * log_decay_).sum(0), of_steps.sum(0),
             of_norm.sum(0)}};
  }

 private:
  int64_t tokens() const { return input_.size(0); }
  int64_t chunk_heads() const { return segments_.chunks.size(0) * rule_.value_heads; }
  Tensor floats(at::IntArrayRef shape) const {
    return at::empty(shape, input_.options().dtype(at::kFloat));
  }
  Tensor new_heads() const { return input_.new_empty({tokens(), rule_.value_width()}); }
  Tensor new_states(int64_t count) const {
    return floats({count, rule_.value_width(), rule_.key_size});
  }
  Scanned new_scanned() const {
    return {new_heads(), new_heads(),
            input_.new_empty({chunk_heads(), rule_.value_size, rule_.key_size})};
  }

  static gpu::DeltaScans args_of(const Scanned& scanned) {
    const bool saves = scanned.updates.defined();
    return {.out = scanned.out.data_ptr(),
            .updates = saves ? scanned.updates.data_ptr() : nullptr,
            .chunk_states = saves ? scanned.chunk_states.data_ptr() : nullptr};
  }

  void scan(decltype(&gpu::delta_scan) kernel, const std::vector<Tensor>& launches,
            const Scanned& scanned, const Tensor& states) const {
    gpu::DeltaScans args = args_of(scanned);
    args.states = states.data_ptr<float>();
    for (const Tensor& scans : launches) {
      args.count = static_cast<int>(scans.size(0));
      args.scans = static_cast<const gpu::DeltaScan*>(address_of(scans));
      kernel(stream_, layer_, chunks_, args);
    }
  }

  const Tensor& input_;
  DeltaNetWeights weights_;
  const DeltaNetRule& rule_;
  const DeltaSegments& segments_;
  void* stream_;
  gpu::DeltaLayer layer_;
  Tensor histories_;
  Tensor log_decay_;
  Tensor beta_;
  Tensor qkv_;
  Tensor gates_;
  Tensor matrices_;
  gpu::DeltaChunks chunks_;
};

Tensor step(const Tensor& input, const DeltaNetWeights& weights, const DeltaNetRule& rule,
            const RecurrentContext& context) {
  Tensor out = input.new_empty({input.size(0), rule.value_width()});
  gpu::delta_step(stream_for(input, weights), layer_of(input, weights, rule),
                  {.rows = static_cast<int>(input.size(0)),
                   .log_decay_rate = address_of(weights.log_decay_rate),
                   .step_bias = address_of(weights.step_bias),
                   .slots = context.row_slots.const_data_ptr<int64_t>(),
                   .states = context.state.matrices.data_ptr<float>(),
                   .histories = context.state.histories.data_ptr(),
                   .out = out.data_ptr()});
  return out;
}

}  // namespace

bool DeltaNetRule::has_kernels(at::ScalarType dtype) const {
  // With an even number of value heads, every row of the input starts at a multiple of 8 bytes.
  return dtype == at::kBFloat16 && key_size == gpu::kDeltaHeadSize &&
         value_size == gpu::kDeltaHeadSize && history + 1 == gpu::kDeltaConvolution &&
         value_heads % 2 == 0;
}

Tensor delta_net(const Tensor& input, const DeltaNetWeights& weights, const DeltaNetRule& rule,
                 const RecurrentContext& context) {
  if (!uses_kernels(input, rule)) return delta_net_reference(input, weights, rule, context);
  if (!context.segments) return step(input, aligned(weights), rule, context);
  const DeltaSegments& segments = *context.segments;
  const Tensor convolved = rule.convolved(input);
  if (!segments.slots.defined()) {
    return ChunkedPass(input, weights, rule, segments, segments.histories_in(convolved))
        .forward({});
  }
  const Tensor histories = context.state.histories.index_select(0, segments.slots);
  context.state.histories.index_copy_(0, segments.slots,
                                      segments.histories_after(histories, convolved));
  return ChunkedPass(input, weights, rule, segments, histories).forward(context.state.matrices);
}

DeltaNetGrads delta_net_backward(const Tensor& grad, const Tensor& input,
                                 const DeltaNetWeights& weights, const DeltaNetRule& rule,
                                 const DeltaSegments& segments) {
  if (!uses_kernels(input, rule)) {
    return delta_net_reference_backward(grad, input, weights, rule, segments);
  }
  return ChunkedPass(input, weights, rule, segments, segments.histories_in(rule.convolved(input)))
      .backward(grad.contiguous());
}

DeltaNetMemory delta_net_kernel_memory(const DeltaNetRule& rule) {
  constexpr int64_t kBf16Bytes = 2;
  constexpr int64_t kFloatBytes = 4;
  constexpr int64_t kChunk = gpu::kDeltaChunkTokens;
  const int64_t state = rule.value_width() * rule.key_size;
  const int64_t taps = rule.channels() * (rule.history + 1) * kFloatBytes;
  const int64_t gates = 8 * rule.value_heads * kFloatBytes;
  const int64_t chunk_forward =
      rule.value_heads * kChunk * (2 * kChunk * kBf16Bytes + gpu::kDeltaChunkGates * kFloatBytes);
  const int64_t chunk_backward = chunk_forward + 2 * state * kBf16Bytes + taps;
  const int64_t heads = (rule.channels() + 2 * rule.value_width()) * kBf16Bytes;
  // A segment's last chunk takes the room of a whole one.
  return {.forward_per_token = heads + gates + chunk_forward / kChunk,
          .backward_per_token = 2 * heads + gates + chunk_backward / kChunk,
          .per_segment = chunk_backward + state * kFloatBytes + 3 * taps};
}

}  // namespace ebb::detail
