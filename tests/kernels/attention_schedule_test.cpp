#include "kernels/attention_schedule.h"

#include <gmock/gmock.h>

#include <map>

namespace ebb::testing {

namespace {

using cuda::detail::AttentionRun;
using cuda::detail::AttentionTile;
using detail::AttentionLayout;
using detail::AttentionSchedule;

constexpr int kBlocks = 5;

/// For each query, how often it meets each key.
using Meetings = std::vector<std::vector<int>>;

/// From the definition: a token sees its whole sequence, which starts with the prefix.
Meetings true_meetings(const AttentionLayout& layout) {
  Meetings meetings(layout.offsets.back(), std::vector<int>(layout.offsets.back()));
  for (int64_t segment = 0; segment < std::ssize(layout.prefixes); ++segment) {
    std::vector<int> sequence;
    for (const int64_t part : {layout.prefixes[segment], segment}) {
      if (part < 0) continue;
      for (int token = layout.offsets[part]; token < layout.offsets[part + 1]; ++token) {
        sequence.push_back(token);
      }
    }
    for (int64_t query = 0; query < std::ssize(sequence); ++query) {
      for (int64_t key = 0; key < std::ssize(sequence); ++key) {
        const bool near = layout.window == 0 || query - key < layout.window;
        if (!layout.causal || (key <= query && near)) meetings[sequence[query]][sequence[key]] = 1;
      }
    }
  }
  return meetings;
}

/// What the kernels do with the schedule, for head 1.
Meetings meetings_of(const AttentionSchedule& schedule, int tokens, bool tiles_are_keys) {
  Meetings meetings(tokens, std::vector<int>(tokens));
  for (const AttentionTile& tile : schedule.tiles) {
    EXPECT_LT(tile.first_run, tile.end_run);
    for (int index = tile.first_run; tile.head == 1 && index < tile.end_run; ++index) {
      const AttentionRun& run = schedule.runs[index];
      for (int row = 0; row < tile.tokens; ++row) {
        for (int column = std::max(0, row + run.low); column < std::min(run.tokens, row + run.high);
             ++column) {
          const int own = tile.first_token + row;
          const int other = run.first_token + column;
          ++(tiles_are_keys ? meetings[other][own] : meetings[own][other]);
        }
      }
    }
  }
  return meetings;
}

std::vector<AttentionLayout> layouts() {
  const std::vector<int32_t> offsets = {0, 1, 301, 302, 559, 687, 1100, 1400};
  const std::vector<int64_t> shared = {-1, -1, 1, 1, -1, 1, 1};
  return {{offsets, shared, 4, 2, 128},
          {offsets, shared, 2, 2, 64, true, 150},
          {offsets, shared, 2, 2, 128, true, 1},
          {offsets, std::vector<int64_t>(7, -1), 2, 2, 64, false}};
}

TEST(AttentionSchedule, LetsEachQueryMeetEachOfItsKeysOnce) {
  for (const AttentionLayout& layout : layouts()) {
    const Meetings truth = true_meetings(layout);
    const int tokens = layout.offsets.back();
    EXPECT_TRUE(meetings_of(schedule_query_tiles(layout, kBlocks), tokens, false) == truth);
    EXPECT_TRUE(meetings_of(schedule_key_tiles(layout, kBlocks), tokens, true) == truth);
  }
}

TEST(AttentionSchedule, MergesEverySlotIntoTheKeysThatItSums) {
  const AttentionSchedule schedule = schedule_key_tiles(layouts()[0], kBlocks);
  std::map<int, std::pair<int, int>> written;
  for (const AttentionTile& tile : schedule.tiles) {
    if (tile.slot == AttentionTile::kWhole) continue;
    EXPECT_TRUE(written.emplace(tile.slot, std::pair(tile.first_token, tile.head)).second);
  }
  std::map<int, std::pair<int, int>> merged;
  for (const AttentionTile& merge : schedule.merges) {
    for (int slot = merge.first_run; slot < merge.end_run; ++slot) {
      merged[slot] = {merge.first_token, merge.head};
    }
  }
  EXPECT_EQ(written, merged);
  EXPECT_EQ(std::ssize(written), schedule.slots);
  EXPECT_GT(schedule.slots, 0);
  EXPECT_LE(schedule.slots, detail::kMostSlotsPerBlock * kBlocks);
}

}  // namespace

}  // namespace ebb::testing
