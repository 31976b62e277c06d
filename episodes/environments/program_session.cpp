#include "episodes/environments/program_session.h"

#include "core/log.h"
#include "rewards/replies.h"

namespace ebb::detail {
namespace {

constexpr auto& kIsolations = ProgramSupervisor::kIsolations;
constexpr size_t kAlone = kIsolations.size() - 1;

/// The first level, from `least` on, whose groups are smaller than the number of suspects.
size_t level_for(int64_t suspects, size_t least) {
  size_t level = least;
  while (level < kAlone && kIsolations[level].calls >= suspects) ++level;
  return level;
}

size_t hash_of(const Json& answer) { return std::hash<std::string>()(rewards::json_line(answer)); }

}  // namespace

Json ProgramSession::ask(Json request, const std::function<void(Json&)>& on_retry) {
  const SourceSettings& settings = supervisor_.settings();
  std::optional<size_t> level;  // It is unset in a worker.
  int64_t own_failures = 0;
  while (true) {
    throw_if_cancelled(supervisor_.cancellation());
    try {
      if (program_ && !program_->is_usable()) leave();
      if (!program_) {
        std::shared_ptr<SharedProgram> next =
            level ? supervisor_.spare(*level) : supervisor_.worker();
        next->wait_until_ready();
        if (level && on_retry) on_retry(request);
        enter(std::move(next));
      }
      Json answer = program_->ask(request);
      if (state_) history_.push_back({std::move(request), hash_of(answer)});
      if (level || !state_) leave();
      return answer;
    } catch (const CallFailure& failure) {
      leave();
      throw_if_cancelled(supervisor_.cancellation());
      if (level == kAlone || failure.suspects() == 0) {
        if (++own_failures > settings.program.retries) throw;
        log::warning(settings.key, ": ", failure.what(), "; retry ", own_failures, " of ",
                     settings.program.retries);
      }
      level = level_for(failure.suspects(), level ? std::min(*level + 1, kAlone) : 0);
    } catch (const Error&) {
      leave();
      throw;
    }
  }
}

void ProgramSession::enter(std::shared_ptr<SharedProgram> program) {
  program_ = std::move(program);
  for (const Exchange& earlier : history_) {
    const Json answer = program_->ask(earlier.request);
    if (hash_of(answer) == earlier.answer_hash) continue;
    const std::string difference =
        "a process has failed, and when the episode was replayed in a new one, an answer changed "
        "to " +
        rewards::excerpt(rewards::json_line(answer));
    require(!state_->must_repeat, difference,
            ". Only an environment whose random numbers follow from the episode can be restored");
    log::warning(supervisor_.settings().key, ": ", difference);
  }
}

void ProgramSession::leave() {
  if (program_ && state_) program_->tell(state_->close);
  program_.reset();
}

}  // namespace ebb::detail
