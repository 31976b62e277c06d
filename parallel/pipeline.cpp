#include "parallel/pipeline.h"

#include <deque>

namespace ebb {
namespace {

/// A send always shares one exchange with the receive that follows it from the same neighbour, who
/// does the reverse at that point.
class Stage {
 public:
  Stage(const Group& stages, const StageWork& work) : stages_(stages), work_(work) {}

  void run() {
    const int64_t count = work_.microbatches;
    const int64_t ahead =
        work_.backward ? std::min<int64_t>(stages_.size() - 1 - stages_.rank(), count) : count;
    Tensor input_grad;
    for (int64_t index = 0; index < count; ++index) {
      if (work_.goes_on && !work_.goes_on()) break;
      const StagePass pass = work_.prepare(index);
      with_previous(std::exchange(input_grad, Tensor()), pass.input);
      if (work_.backward && pass.input.defined()) pass.input.requires_grad_();
      const Tensor output = pass.forward();
      if (work_.backward) in_flight_.emplace_back(pass.input, output);
      if (index < ahead) {
        with_next(output, {});
      } else {
        input_grad = backward_oldest(output);
      }
    }
    with_previous(input_grad, {});
    while (!in_flight_.empty()) with_previous(backward_oldest({}), {});
  }

 private:
  bool is_last() const { return stages_.rank() == stages_.size() - 1; }

  void exchange(int peer, const Tensor& outgoing, const Tensor& incoming) const {
    if (peer < 0 || peer == stages_.size() || (!outgoing.defined() && !incoming.defined())) return;
    stages_.exchange(peer, outgoing.defined() ? outgoing.detach().contiguous() : outgoing,
                     incoming);
  }
  void with_previous(const Tensor& outgoing, const Tensor& incoming) const {
    exchange(stages_.rank() - 1, outgoing, incoming);
  }
  void with_next(const Tensor& outgoing, const Tensor& incoming) const {
    exchange(stages_.rank() + 1, outgoing, incoming);
  }

  /// Returns the gradient for the previous stage.
  Tensor backward_oldest(const Tensor& outgoing) {
    const auto [input, output] = in_flight_.front();
    in_flight_.pop_front();
    const Tensor grad = is_last() ? Tensor() : at::empty_like(output, work_.grad_dtype);
    with_next(outgoing, grad);
    ++finished_;
    work_.backward(output, is_last() ? grad : grad.to(output.scalar_type()),
                   finished_ == work_.microbatches);
    return input.defined() ? input.grad().to(work_.grad_dtype) : Tensor();
  }

  const Group& stages_;
  const StageWork& work_;
  std::deque<std::pair<Tensor, Tensor>> in_flight_;  // Inputs and outputs.
  int64_t finished_ = 0;
};

}  // namespace

void run_pipeline(const Group& stages, const StageWork& work) { Stage(stages, work).run(); }

}  // namespace ebb
