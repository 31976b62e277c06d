#include "episodes/environments/openenv_session.h"

#include "rewards/replies.h"

namespace ebb::detail {
namespace {

/// The episode has to give up its slot and wait for another.
struct OverCapacity : std::exception {};

/// An observation's `metadata` often holds times and ids, and the policy does not read it.
size_t hash_of(Json answer) {
  Json& data = answer["data"];
  data.erase("metadata");
  if (data.contains("observation") && data["observation"].is_object()) {
    data["observation"].erase("metadata");
  }
  return std::hash<std::string>()(rewards::json_line(answer));
}

}  // namespace

Json OpenEnvSession::ask(const std::string& type, const Json& data) {
  const std::string request = rewards::json_line({{"type", type}, {"data", data}});
  while (true) {
    if (!slot_) slot_ = access_.take_slot();
    try {
      return access_.with_retries([&] { return attempt(request); });
    } catch (const OverCapacity&) {
      slot_.reset();
    }
  }
}

Json OpenEnvSession::attempt(const std::string& request) {
  try {
    if (!socket_) {
      socket_ = client_.connect();
      for (const Exchange& earlier : history_) {
        const Json answer = exchange(earlier.request);
        require(hash_of(answer) == earlier.answer_hash,
                "the connection broke, and when the episode was replayed, an answer changed to ",
                rewards::excerpt(rewards::json_line(answer)),
                ". Only an environment whose random numbers follow from its seed can be restored");
      }
    }
    Json answer = exchange(request);
    history_.push_back({request, hash_of(answer)});
    return answer;
  } catch (...) {
    socket_.reset();
    throw;
  }
}

Json OpenEnvSession::exchange(const std::string& request) {
  const std::string text = socket_->exchange(request, settings_.program.timeout_seconds);
  std::optional<Json> answer = rewards::parse_reply(text);
  if (!answer || !answer->contains("type") || !(*answer)["data"].is_object()) {
    throw CallFailure(CallFailure::Kind::kBroken,
                      "the server sent " + rewards::excerpt(text) + ", which is not OpenEnv's");
  }
  const Json& data = (*answer)["data"];
  if ((*answer)["type"] == "error" && data.value("code", Json()) == "CAPACITY_REACHED") {
    const Json most = data.value("max_sessions", Json());
    if (most.is_number_integer() && most > 0 && access_.limit_slots(most)) throw OverCapacity();
    // The sessions of another client fill it, or one of ours that it has not yet closed.
    throw CallFailure(CallFailure::Kind::kUnavailable,
                      "the server is full. Raise its max_concurrent_envs");
  }
  return std::move(*answer);
}

}  // namespace ebb::detail
