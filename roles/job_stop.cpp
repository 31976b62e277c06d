#include "roles/job_stop.h"

#include "core/stop_signal.h"
#include "parallel/stop_relay.h"

namespace ebb::detail {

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
  // A rank may get here before the relay has told it of another rank's signal.
  if (cause == Stopped::Cause::kSignal) StopSignal::request(static_cast<int>(world_.max(signal)));
  std::optional<std::string> message;
  if (own && own->cause() == cause) message = own->what();
  throw Stopped(cause, world_.first_text(message));
}

}  // namespace ebb::detail
