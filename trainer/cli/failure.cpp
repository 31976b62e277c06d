#include "trainer/cli/failure.h"

#include <c10/util/Exception.h>

#include <iostream>

#include "core/durable_file.h"
#include "core/log.h"
#include "parallel/watchdog.h"
#include "roles/job_stop.h"

namespace ebb {
namespace {

/// LibTorch goes on with advice about its own allocator, which does not apply.
std::string first_sentences(const std::string& text, int count) {
  size_t end = 0;
  while (count-- > 0 && end != std::string::npos) end = text.find(". ", end + 1);
  return text.substr(0, end);
}

std::string with_lost_ranks(const std::string& message) {
  const std::string lost = Watchdog::lost_ranks();
  return lost.empty() ? message : lost + ": " + message;
}

}  // namespace

Failure describe_failure(const std::exception_ptr& thrown) {
  if (!thrown) return {"the program was ended from within"};
  try {
    std::rethrow_exception(thrown);
  } catch (const detail::Stopped& stopped) {
    const bool bad_input = stopped.cause() == detail::Stopped::Cause::kBadRewardInput;
    return {stopped.what(), bad_input ? kBadInput : kFailure, /*logged=*/true};
  } catch (const InputError& error) {
    return {error.what(), kBadInput};
  } catch (const Error& error) {
    return {error.what()};
  } catch (const fs::filesystem_error& error) {
    if (error.code() != std::errc::no_space_on_device) return {error.what()};
    return {write_error(error.path1(), error.code().value()).what()};
  } catch (const c10::OutOfMemoryError& error) {
    return {
        first_sentences(error.what_without_backtrace(), 2) +
        ". Lower train.microbatch_tokens or rollout.max_rows, or free the GPU of other programs, "
        "and run the same command again"};
  } catch (const std::bad_alloc&) {
    return {"out of host memory. Lower memory.host_budget, or give the job more"};
  } catch (const c10::Error& error) {
    return {with_lost_ranks(log::enabled(log::Level::kDebug) ? error.what()
                                                             : error.what_without_backtrace())};
  } catch (const std::exception& error) {
    return {with_lost_ranks(error.what())};
  }
}

void report_and_exit() {
  std::cout.flush();
  const Failure failure = describe_failure(std::current_exception());
  if (!failure.logged) log::error(failure.message);
  std::_Exit(failure.status);
}

}  // namespace ebb
