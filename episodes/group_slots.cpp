#include "episodes/group_slots.h"

#include "parallel/json_collectives.h"

namespace ebb::detail {
namespace {

Json group_json(const EpisodeGroup& group) {
  Json episodes = Json::array();
  for (const Episode& episode : group.episodes) episodes.push_back(episode.to_json());
  return {{"first_step", group.first_step}, {"episodes", std::move(episodes)}};
}

EpisodeGroup group_from(const Json& fields, const Prompt* record) {
  EpisodeGroup group{fields.at("first_step")};
  for (const Json& episode : fields.at("episodes")) {
    group.episodes.push_back(Episode::from_json(episode, record));
  }
  return group;
}

const Prompt* record_of(const EpisodeGroup& group) { return group.episodes.front().record; }

}  // namespace

int64_t GroupSlots::empty_slots() const {
  return std::ranges::count_if(slots_, [](const Slot& slot) { return !slot.group; });
}

void GroupSlots::fill(const std::function<EpisodeGroup()>& make_group) {
  for (Slot& slot : slots_) {
    if (!slot.group) slot.group = make_group();
  }
}

std::vector<const Prompt*> GroupSlots::records() const {
  std::vector<const Prompt*> all;
  all.reserve(slots_.size());
  for (const Slot& slot : slots_) all.push_back(record_of(*slot.group));
  return all;
}

std::vector<Episode*> GroupSlots::begin(int rank, int ranks, int64_t due_step) {
  own_.clear();
  free_places_.clear();
  // No rank has more spare slots than places, so its due groups always fit into its share.
  for (int64_t i = 0; i < std::ssize(slots_); ++i) {
    if (i % wanted_ % ranks != rank) continue;
    own_.push_back(i);
    if (i < wanted_) free_places_.push_back(i);
  }
  std::ranges::stable_sort(own_, {}, [&](int64_t i) { return slots_[i].group->first_step; });
  unreported_ = std::ssize(free_places_) * group_size();
  const bool takes_all = own_.size() == free_places_.size();
  std::vector<Episode*> episodes;
  for (const int64_t i : own_) {
    Slot& slot = slots_[i];
    if (takes_all || slot.group->first_step <= due_step) place(slot);
    for (Episode& episode : slot.group->episodes) episodes.push_back(&episode);
  }
  return episodes;
}

void GroupSlots::place(Slot& slot) {
  if (free_places_.empty()) return;
  slot.place = free_places_.front();
  slot.reported.assign(slot.group->episodes.size(), false);
  free_places_.pop_front();
}

std::vector<GroupSlots::Placed> GroupSlots::take_placed() {
  std::vector<Placed> placed;
  for (const int64_t i : own_) {
    Slot& slot = slots_[i];
    if (!slot.place && slot.group->has_ended()) place(slot);
    for (int64_t sample = 0; slot.place && sample < std::ssize(slot.reported); ++sample) {
      const Episode& episode = slot.group->episodes[sample];
      if (slot.reported[sample] || episode.state != Episode::State::kEnded) continue;
      slot.reported[sample] = true;
      placed.push_back({&episode, *slot.place, sample});
    }
  }
  unreported_ -= std::ssize(placed);
  return placed;
}

std::vector<EpisodeGroup> GroupSlots::take_batch(const Group& world, bool offers) {
  Json own = Json::array();
  for (size_t i = 0; offers && world.size() > 1 && i < own_.size(); ++i) {
    const Slot& slot = slots_[own_[i]];
    own.push_back({{"slot", own_[i]},
                   {"place", slot.place.value_or(-1)},
                   {"group", group_json(*slot.group)}});
  }
  const std::vector<Json> by_rank = all_gather_json(world, std::move(own));
  for (int rank = 0; rank < world.size(); ++rank) {
    for (const Json& sent : by_rank[rank]) {
      Slot& slot = slots_.at(sent["slot"]);
      slot = {group_from(sent["group"], record_of(*slot.group))};
      if (sent["place"] >= 0) slot.place = sent["place"].get<int64_t>();
      for (Episode& episode : slot.group->episodes) episode.summary.rank = rank;
    }
  }
  std::vector<EpisodeGroup> batch(wanted_);
  for (Slot& slot : slots_) {
    if (!slot.place) continue;
    batch[*slot.place] = std::move(*slot.group);
    slot = {};
  }
  return batch;
}

Json GroupSlots::to_json(const std::vector<Prompt>& records) const {
  Json saved = Json::array();
  for (const Slot& slot : slots_) {
    Json& entry = saved.emplace_back();
    if (!slot.group) continue;
    entry = group_json(*slot.group);
    entry["record"] = record_of(*slot.group) - records.data();
    // Two runs of one job write the same checkpoint, however long their tools took.
    for (Json& episode : entry["episodes"]) episode["wait_seconds"] = 0.0;
  }
  return saved;
}

void GroupSlots::restore(const Json& saved, const std::vector<Prompt>& records) {
  require(saved.size() == slots_.size(), "the checkpoint has ", saved.size(),
          " slots for partial rollouts, and the job has ", slots_.size());
  for (size_t i = 0; i < slots_.size(); ++i) {
    slots_[i] = {};
    if (!saved[i].is_null())
      slots_[i].group = group_from(saved[i], &records.at(saved[i].at("record")));
  }
}

}  // namespace ebb::detail
