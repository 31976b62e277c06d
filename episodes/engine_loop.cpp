#include "episodes/engine_loop.h"

#include <c10/util/ScopeExit.h>

#include "parallel/json_collectives.h"

namespace ebb::detail {
namespace {

using std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;

/// How often an idle loop asks whether it goes on.
constexpr milliseconds kIdleWait(100);

/// When many tools answer at once, the first answer would get a burst of decode steps to itself. So
/// an idle engine waits for a short gap in the answers, but not for long.
constexpr milliseconds kArrivalGap(1);
constexpr milliseconds kMostArrivalWait(20);

Json request_json(const GenerationRequest& request) {
  require(!request.sampling, "EngineLoop: several ranks can only sample by the engine's rule");
  std::vector<uint64_t> keys(request.keys.size());
  std::ranges::transform(request.keys, keys.begin(), &RandomKey::bits);
  return Json::array(
      {request.prompt, request.max_new_tokens, keys, request.continues, request.begun_tokens});
}

GenerationRequest request_from(const Json& fields) {
  GenerationRequest request{.prompt = fields[0].get<Tokens>(),
                            .max_new_tokens = fields[1],
                            .continues = fields[3],
                            .begun_tokens = fields[4]};
  for (const Json& bits : fields[2]) request.keys.push_back({bits.get<uint64_t>()});
  return request;
}

}  // namespace

void EngineLoop::serve(const std::function<bool()>& goes_on) {
  const auto close = [&](const ApiError& error) {
    queue_.close(error);
    clear(error);
  };
  try {
    while (goes_on()) step();
  } catch (...) {
    close({{.status = 500}, "the model has failed, and the server's log says why"});
    throw;
  }
  close({{.status = 503, .code = "shutting_down"}, "the server is shutting down"});
}

void EngineLoop::run_rollout(const std::function<bool()>& goes_on,
                             const std::function<bool()>& tend) {
  const auto end = c10::make_scope_exit(
      [&] { clear({{.status = 409, .code = "rollout_ended"}, "the step's rollout has ended"}); });
  if (tensor_ranks_.rank() > 0) {
    while (goes_on() && follow()) {
    }
    return;
  }
  while (goes_on()) {
    if (!tend()) return tell_others(/*ends=*/true, {}, {});
    step();
  }
}

void EngineLoop::step() {
  if (!engine_.has_work() && queue_.empty()) await_work();
  const std::vector<std::shared_ptr<Generation>> added = queue_.take_all();
  for (const std::shared_ptr<Generation>& generation : added) add(generation);
  tell_others(/*ends=*/false, added, remove_cancelled());
  engine_.step();
  publish();
}

void EngineLoop::await_work() {
  const Clock::time_point start = Clock::now();
  if (queue_.wait(kIdleWait)) {
    const Clock::time_point latest = Clock::now() + kMostArrivalWait;
    while (Clock::now() < latest && queue_.wait(kArrivalGap)) {
    }
  }
  idle_ += Clock::now() - start;
}

void EngineLoop::add(const std::shared_ptr<Generation>& generation) {
  const GenerationRequest& request = generation->request();
  std::optional<SamplingRule> rule;
  if (request.sampling) {
    const auto& [temperature, top_k, top_p] = *request.sampling;
    rule = temperature == 0 ? SamplingRule{.softmax = {vocab_size_}, .greedy = true}
                            : SamplingRule{{token_count_, temperature}, false, top_k, top_p};
  }
  try {
    const int64_t number = engine_.add({.prompt = request.prompt,
                                        .max_new_tokens = request.max_new_tokens,
                                        .keys = request.keys,
                                        .sampling = rule,
                                        .caches_prefix = true,
                                        .goes_first = request.continues,
                                        .begun_tokens = request.begun_tokens});
    for (int64_t sample = 0; sample < std::ssize(request.keys); ++sample) {
      sequences_.emplace(SequenceId{number, sample}, Sequence{generation});
    }
    prompt_tokens_ += std::ssize(request.prompt) - 1;
  } catch (const Error& error) {
    generation->fail({{.status = 500}, error.what()});
  }
}

std::vector<SequenceId> EngineLoop::remove_cancelled() {
  std::vector<SequenceId> removed;
  for (const auto& [id, sequence] : sequences_) {
    if (sequence.generation->is_cancelled(id.sample)) removed.push_back(id);
  }
  for (const SequenceId id : removed) {
    engine_.remove(id);
    sequences_.erase(id);
  }
  return removed;
}

void EngineLoop::tell_others(bool ends, const std::vector<std::shared_ptr<Generation>>& added,
                             const std::vector<SequenceId>& removed) const {
  if (tensor_ranks_.size() == 1) return;
  Json changes = {{"ends", ends}, {"added", Json::array()}, {"removed", Json::array()}};
  for (const auto& generation : added)
    changes["added"].push_back(request_json(generation->request()));
  for (const SequenceId id : removed)
    changes["removed"].push_back(Json::array({id.request, id.sample}));
  all_gather_json(tensor_ranks_, std::move(changes));
}

/// Repeats one step of the first rank. Returns false if that rank has ended the rollout instead.
bool EngineLoop::follow() {
  const Json changes = std::move(all_gather_json(tensor_ranks_, {}).front());
  if (changes["ends"]) return false;
  for (const Json& request : changes["added"])
    add(std::make_shared<Generation>(request_from(request)));
  for (const Json& removed : changes["removed"]) {
    const SequenceId id{removed[0], removed[1]};
    sequences_.at(id).generation->cancel(id.sample);
  }
  remove_cancelled();
  engine_.step();
  publish();
  return true;
}

void EngineLoop::publish() {
  for (auto entry = sequences_.begin(); entry != sequences_.end();) {
    auto& [id, sequence] = *entry;
    const Response& response = engine_.response(id);
    if (response.tokens.size() > sequence.published) {
      sequence.generation->publish(
          {.sample = id.sample,
           .tokens = {response.tokens.begin() + sequence.published, response.tokens.end()},
           .logprobs = {response.logprobs.begin() + sequence.published, response.logprobs.end()},
           .finish = response.finish,
           .routing = response.routing});
      sequence.published = response.tokens.size();
    }
    if (response.finish) {
      engine_.remove(id);
      entry = sequences_.erase(entry);
    } else {
      ++entry;
    }
  }
}

void EngineLoop::clear(const ApiError& error) {
  for (const std::shared_ptr<Generation>& generation : queue_.take_all()) generation->fail(error);
  for (const auto& [id, sequence] : std::exchange(sequences_, {})) {
    sequence.generation->fail(error);
    engine_.remove(id);
  }
  engine_.drop_cache();
}

}  // namespace ebb::detail
