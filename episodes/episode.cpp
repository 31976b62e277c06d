#include "episodes/episode.h"

#include "episodes/turn_format.h"

namespace ebb::detail {
namespace {

template <typename Element>
Json packed(const std::vector<Element>& list) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(list.data());
  return Json::binary(std::vector(bytes, bytes + list.size() * sizeof(Element)));
}

template <typename Element>
void unpack(const Json& value, std::vector<Element>& list) {
  const std::vector<uint8_t>& bytes = value.get_binary();
  list.resize(bytes.size() / sizeof(Element));
  std::copy_n(bytes.begin(), list.size() * sizeof(Element),
              reinterpret_cast<uint8_t*>(list.data()));
}

/// Calls `visit(name, field)` for the fields that JSON can hold as they are.
template <typename AnyEpisode, typename Visit>
void for_each_field(AnyEpisode& episode, const Visit& visit) {
  visit("id", episode.id);
  visit("key", episode.key.bits);
  visit("turn_limit", episode.turn_limit);
  visit("state", episode.state);
  visit("finish", episode.finish);
  visit("template_variables", episode.template_variables);
  visit("messages", episode.summary.messages);
  visit("prompt_messages", episode.summary.prompt_messages);
  visit("reward", episode.summary.reward);
  visit("failure", episode.summary.failure);
  visit("turns", episode.summary.turns);
  visit("tool_calls", episode.summary.tool_calls);
  visit("tool_errors", episode.summary.tool_errors);
  visit("wait_seconds", episode.summary.wait_seconds);
}

}  // namespace

void Trajectory::begin_turn(TokenSpan context) {
  tokens.insert(tokens.end(), context.begin(), context.end());
  logprobs.resize(tokens.size());
  turns.push_back({std::ssize(tokens), std::ssize(tokens)});
}

void Trajectory::add_sampled(TokenSpan sampled, const std::vector<float>& sampled_logprobs) {
  tokens.insert(tokens.end(), sampled.begin(), sampled.end());
  logprobs.insert(logprobs.end(), sampled_logprobs.begin(), sampled_logprobs.end());
  turns.back().end = std::ssize(tokens);
}

std::vector<bool> Trajectory::loss_mask() const {
  std::vector<bool> mask(response().size());
  for (const Range turn : turns) {
    std::fill_n(mask.begin() + (turn.begin - turns.front().begin), turn.size(), true);
  }
  return mask;
}

Json Episode::to_json() const {
  Json fields = {{"trajectories", Json::array()}};
  for_each_field(*this, [&](const char* name, const auto& field) { fields[name] = field; });
  for (const auto& [tokens, logprobs, turns, routing] : trajectories) {
    fields["trajectories"].push_back(
        {{"tokens", packed(tokens)}, {"logprobs", packed(logprobs)}, {"turns", packed(turns)}});
    if (!routing.empty()) fields["trajectories"].back()["routing"] = packed(routing);
  }
  return fields;
}

Episode Episode::from_json(const Json& fields, const Prompt* record) {
  Episode episode{.record = record};
  for_each_field(episode, [&](const char* name, auto& field) {
    field = fields.at(name).get<std::remove_reference_t<decltype(field)>>();
  });
  for (const Json& saved : fields.at("trajectories")) {
    Trajectory& trajectory = episode.trajectories.emplace_back();
    unpack(saved.at("tokens"), trajectory.tokens);
    unpack(saved.at("logprobs"), trajectory.logprobs);
    unpack(saved.at("turns"), trajectory.turns);
    if (saved.contains("routing")) unpack(saved.at("routing"), trajectory.routing);
  }
  return episode;
}

EpisodeStart start_of(const Episode& episode, const TurnFormat& format) {
  const Prompt& record = *episode.record;
  return {episode.id, record.columns.is_null() ? Json::object() : record.columns, record.label,
          record.content, format.decode(record.tokens)};
}

}  // namespace ebb::detail
