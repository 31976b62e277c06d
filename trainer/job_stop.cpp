#include "trainer/job_stop.h"

#include "core/stop_signal.h"
#include "parallel/stop_relay.h"

namespace ebb::detail {
namespace {

/// Returns, on every rank, the text of the first rank that offers one.
std::string first_text(const Group& world, const std::optional<std::string>& offered) {
  const bool sends = world.min(offered ? world.rank() : world.size()) == world.rank();
  const Tensor bytes = at::zeros({world.max(sends ? std::ssize(*offered) : 0)}, at::kByte);
  if (sends) std::ranges::copy(*offered, bytes.data_ptr<uint8_t>());
  const Tensor all = world.sum(bytes);
  return {all.const_data_ptr<uint8_t>(), all.const_data_ptr<uint8_t>() + all.numel()};
}

}  // namespace

void JobStop::fail(Stopped::Cause cause, const Error& error) {
  if (!allowed_) throw;
  failure_.emplace(cause, error.what());
}

void JobStop::begin_pass(int group) const { StopRelay::begin_pass(group); }

bool JobStop::next_iteration() const { return !allowed_ || StopRelay::next_iteration(); }

void JobStop::check() const {
  if (!allowed_) return;
  std::optional<Stopped> own = failure_;
  // A reward that fails after a signal was most likely interrupted, or hit by the same signal.
  const int signal = StopSignal::pending();
  if (signal != 0 && (!own || own->cause() < Stopped::Cause::kSignal)) {
    own.emplace(Stopped::Cause::kSignal, StopSignal::name(signal));
  }
  const int64_t agreed = world_.max(own ? static_cast<int64_t>(own->cause()) : 0);
  if (agreed == 0) return;
  const auto cause = static_cast<Stopped::Cause>(agreed);
  std::optional<std::string> message;
  if (own && own->cause() == cause) message = own->what();
  throw Stopped(cause, first_text(world_, message));
}

}  // namespace ebb::detail
