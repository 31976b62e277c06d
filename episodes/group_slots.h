#pragma once

#include <deque>

#include "episodes/episode_groups.h"
#include "parallel/group.h"

namespace ebb::detail {

/// The groups of a rollout, each in a slot that belongs to one data-parallel rank. Every rank holds
/// all of them between rollouts, so a checkpoint resumes under any layout.
///
/// A batch takes `wanted` groups. With more slots than that, each rank fills its own share of the
/// batch with the groups that end first, so the ranks need not talk during a rollout. The other
/// groups stay for the next rollout.
class GroupSlots {
 public:
  /// There may be at most twice as many slots as wanted groups.
  GroupSlots(int64_t slots, int64_t wanted) : slots_(slots), wanted_(wanted) {}

  /// Gives each empty slot a group.
  void fill(const std::function<EpisodeGroup()>& make_group);
  int64_t empty_slots() const;

  // These two need every slot to be filled.
  std::vector<const Prompt*> records() const;
  int64_t group_size() const { return std::ssize(slots_.front().group->episodes); }

  /// Starts a rollout on one of `ranks`, and returns that rank's episodes, the oldest first. The
  /// batch must take every group that was started in `due_step` or before.
  std::vector<Episode*> begin(int rank, int ranks, int64_t due_step);

  /// An episode that is in the batch, with its place there.
  struct Placed {
    const Episode* episode;
    int64_t group;
    int64_t sample;
  };

  /// Returns this rank's episodes that have ended and have a place in the batch, each of them once.
  std::vector<Placed> take_placed();

  /// Whether all the episodes in this rank's share of the batch have ended.
  bool has_enough() const { return unreported_ == 0; }

  /// Exchanges the groups among all ranks, and takes out those of the batch. `offers` says whether
  /// this rank has run a rollout.
  std::vector<EpisodeGroup> take_batch(const Group& world, bool offers);

  /// `records` holds all the prompts that the groups refer to.
  Json to_json(const std::vector<Prompt>& records) const;
  void restore(const Json& saved, const std::vector<Prompt>& records);

 private:
  struct Slot {
    std::optional<EpisodeGroup> group;
    std::optional<int64_t> place;  // In the batch.
    std::vector<bool> reported;    // For each episode.
  };

  void place(Slot& slot);

  std::vector<Slot> slots_;
  int64_t wanted_;
  std::vector<int64_t> own_;         // This rank's slots, by the age of their groups.
  std::deque<int64_t> free_places_;  // What is left of this rank's share.
  int64_t unreported_ = 0;           // The episodes of that share that have not been reported.
};

}  // namespace ebb::detail
