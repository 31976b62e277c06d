#include "episodes/engine_loop.h"

namespace ebb::detail {
namespace {

/// How often an idle loop asks whether it goes on.
constexpr std::chrono::milliseconds kIdleWait(100);

}  // namespace

void EngineLoop::run(const std::function<bool()>& goes_on) {
  try {
    while (goes_on()) {
      const auto patience = engine_.has_work() ? std::chrono::milliseconds(0) : kIdleWait;
      for (const std::shared_ptr<Generation>& generation : queue_.take_all(patience)) {
        add(generation);
      }
      remove_cancelled();
      engine_.step();
      publish();
    }
  } catch (...) {
    close({{.status = 500}, "the model has failed, and the server's log says why"});
    throw;
  }
  close({{.status = 503, .code = "shutting_down"}, "the server is shutting down"});
}

void EngineLoop::add(const std::shared_ptr<Generation>& generation) {
  const GenerationRequest& request = generation->request();
  const auto& [temperature, top_k, top_p] = request.sampling;
  const SamplingRule rule = temperature == 0
                                ? SamplingRule{.softmax = {vocab_size_}, .greedy = true}
                                : SamplingRule{{token_count_, temperature}, false, top_k, top_p};
  try {
    const int64_t number = engine_.add({.prompt = request.prompt,
                                        .max_new_tokens = request.max_new_tokens,
                                        .keys = request.keys,
                                        .sampling = rule});
    for (int64_t sample = 0; sample < std::ssize(request.keys); ++sample) {
      sequences_.emplace(SequenceId{number, sample}, Sequence{generation});
    }
  } catch (const Error& error) {
    generation->fail({{.status = 500}, error.what()});
  }
}

void EngineLoop::remove_cancelled() {
  std::erase_if(sequences_, [&](const auto& entry) {
    const auto& [id, sequence] = entry;
    const bool cancelled = sequence.generation->is_cancelled(id.sample);
    if (cancelled) engine_.remove(id);
    return cancelled;
  });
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
           .finish = response.finish});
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

void EngineLoop::close(const ApiError& error) {
  queue_.close(error);
  for (const auto& [id, sequence] : sequences_) sequence.generation->fail(error);
}

}  // namespace ebb::detail
