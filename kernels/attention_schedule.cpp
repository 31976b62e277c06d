#include "kernels/attention_schedule.h"

#include <algorithm>
#include <queue>

#include "core/arithmetic.h"

namespace ebb::detail {

namespace {

using cuda::detail::AttentionRun;
using cuda::detail::AttentionTile;
using cuda::detail::kAttentionTileRows;

constexpr int64_t kUnbounded = 1 << 29;

/// A segment, or a tile of one.
struct Placed {
  int64_t first_token, tokens;
  int64_t position;  ///< That of the first token, in its whole sequence.
};

Placed segment_of(const AttentionLayout& layout, int64_t index) {
  const auto length = [&](int64_t of) { return layout.offsets[of + 1] - layout.offsets[of]; };
  const int64_t prefix = layout.prefixes[index];
  return {layout.offsets[index], length(index), prefix < 0 ? 0 : length(prefix)};
}

/// The part of `other` that a tile meets. `distances` are the allowed ones, from a token of the
/// tile to one of `other`.
AttentionRun run_of(Placed tile, Placed other, Range distances) {
  const Range band = distances.shifted(tile.position - other.position);
  const Range met = Range{0, other.tokens}.intersect({band.begin, band.end + tile.tokens - 1});
  return {static_cast<int32_t>(other.first_token + met.begin), static_cast<int32_t>(met.size()),
          static_cast<int32_t>(band.begin - met.begin), static_cast<int32_t>(band.end - met.begin)};
}

/// A tile of tokens with its runs, before it is given to a block for each head.
struct Task {
  int64_t steps(int64_t step_rows) const {
    int64_t count = 0;
    for (const AttentionRun& run : runs) count += divide_up(run.tokens, step_rows);
    return count;
  }

  Placed tile;
  std::vector<AttentionRun> runs;
};

/// `partners[s]` are the segments whose tokens those of segment s may meet.
std::vector<Task> tasks_of(const AttentionLayout& layout,
                           const std::vector<std::vector<int64_t>>& partners, Range distances) {
  std::vector<Task> tasks;
  for (int64_t index = 0; index < std::ssize(partners); ++index) {
    const Placed segment = segment_of(layout, index);
    for (int64_t row = 0; row < segment.tokens; row += kAttentionTileRows) {
      Task& task = tasks.emplace_back(Task{
          {segment.first_token + row, std::min<int64_t>(kAttentionTileRows, segment.tokens - row),
           segment.position + row}});
      for (const int64_t partner : partners[index]) {
        const AttentionRun run = run_of(task.tile, segment_of(layout, partner), distances);
        if (run.tokens > 0) task.runs.push_back(run);
      }
    }
  }
  return tasks;
}

/// From a key to the queries that see it.
Range distances_to_queries(const AttentionLayout& layout) {
  if (!layout.causal) return {-kUnbounded, kUnbounded};
  return {0, layout.window > 0 ? std::min(layout.window, kUnbounded) : kUnbounded};
}

/// Cuts a task's runs into `count` parts of about as many steps.
std::vector<Task> divided(const Task& task, int64_t count, int64_t step_rows) {
  const Range steps{0, task.steps(step_rows)};
  std::vector<Task> parts(count, {task.tile});
  for (int64_t part = 0; part < count; ++part) {
    Range wanted = steps.part(part, count);
    for (const AttentionRun& run : task.runs) {
      const Range rows =
          Range{0, run.tokens}.intersect({wanted.begin * step_rows, wanted.end * step_rows});
      const auto skipped = static_cast<int32_t>(rows.begin);
      if (rows.size() > 0) {
        parts[part].runs.push_back({run.first_token + skipped, static_cast<int32_t>(rows.size()),
                                    run.low - skipped, run.high - skipped});
      }
      wanted = wanted.shifted(-divide_up(run.tokens, step_rows));
    }
  }
  return parts;
}

class Builder {
 public:
  /// Adds a tile for each head. If `first_slot` is not kWhole, head h gets that slot plus
  /// `h * slot_stride`.
  void add(const Task& task, int64_t cost, int64_t heads,
           int32_t first_slot = AttentionTile::kWhole, int32_t slot_stride = 0) {
    const auto first_run = static_cast<int32_t>(schedule.runs.size());
    schedule.runs.insert(schedule.runs.end(), task.runs.begin(), task.runs.end());
    for (int32_t head = 0; head < heads; ++head) {
      tiles_.push_back(
          {cost,
           {static_cast<int32_t>(task.tile.first_token), static_cast<int32_t>(task.tile.tokens),
            first_run, static_cast<int32_t>(schedule.runs.size()), head,
            first_slot + head * slot_stride}});
    }
  }

  /// Gives each tile, the costliest first, to the block that has least work so far. The heads of a
  /// tile stay neighbours, so they run together and share their keys in the L2 cache.
  AttentionSchedule balanced(int most_blocks) {
    std::ranges::stable_sort(tiles_, std::greater(), &Costed::cost);
    std::vector<std::vector<AttentionTile>> of_block(std::min<size_t>(most_blocks, tiles_.size()));
    using Load = std::pair<int64_t, size_t>;
    std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
    for (size_t block = 0; block < of_block.size(); ++block) loads.emplace(0, block);
    for (const auto& [cost, tile] : tiles_) {
      const auto [load, block] = loads.top();
      loads.pop();
      loads.emplace(load + cost, block);
      of_block[block].push_back(tile);
    }
    schedule.offsets = {0};
    for (const std::vector<AttentionTile>& own : of_block) {
      schedule.tiles.insert(schedule.tiles.end(), own.begin(), own.end());
      schedule.offsets.push_back(static_cast<int32_t>(schedule.tiles.size()));
    }
    return std::move(schedule);
  }

  AttentionSchedule schedule;

 private:
  struct Costed {
    int64_t cost;
    AttentionTile tile;
  };

  std::vector<Costed> tiles_;
};

}  // namespace

AttentionSchedule schedule_query_tiles(const AttentionLayout& layout, int blocks) {
  std::vector<std::vector<int64_t>> partners(layout.prefixes.size());
  for (int64_t segment = 0; segment < std::ssize(partners); ++segment) {
    if (layout.prefixes[segment] >= 0) partners[segment].push_back(layout.prefixes[segment]);
    partners[segment].push_back(segment);
  }
  const Range forward = distances_to_queries(layout);
  Builder builder;
  for (const Task& task : tasks_of(layout, partners, {1 - forward.end, 1 - forward.begin})) {
    // Starting and ending a tile takes about as long as a step.
    builder.add(task, task.steps(kAttentionTileRows) + 1, layout.heads);
  }
  return builder.balanced(blocks);
}

AttentionSchedule schedule_key_tiles(const AttentionLayout& layout, int blocks) {
  std::vector<std::vector<int64_t>> partners(layout.prefixes.size());
  for (int64_t segment = 0; segment < std::ssize(partners); ++segment) {
    if (layout.prefixes[segment] >= 0) partners[layout.prefixes[segment]].push_back(segment);
    partners[segment].push_back(segment);
  }
  const std::vector<Task> tasks = tasks_of(layout, partners, distances_to_queries(layout));
  const int64_t step_rows = cuda::detail::key_grad_step_rows(layout.head_size);
  const int64_t group = layout.heads / layout.kv_heads;
  int64_t all_steps = 0;
  for (const Task& task : tasks) all_steps += task.steps(step_rows) * layout.kv_heads;
  // A divided task has more than `most_steps`, so its parts have at least half of that on average.
  const int64_t most_steps =
      std::max(divide_up(all_steps, blocks * kMostSlotsPerBlock / 2), 512 / step_rows);

  Builder builder;
  AttentionSchedule& schedule = builder.schedule;
  const auto cost_of = [&](const Task& task) { return task.steps(step_rows) * group + 3; };
  for (const Task& task : tasks) {
    const auto count = static_cast<int32_t>(divide_up(task.steps(step_rows), most_steps));
    if (count == 1) {
      builder.add(task, cost_of(task), layout.kv_heads);
      continue;
    }
    int32_t slot = schedule.slots;
    for (const Task& part : divided(task, count, step_rows)) {
      builder.add(part, cost_of(part), layout.kv_heads, slot++, count);
    }
    for (int32_t head = 0; head < layout.kv_heads; ++head, schedule.slots += count) {
      schedule.merges.push_back({static_cast<int32_t>(task.tile.first_token),
                                 static_cast<int32_t>(task.tile.tokens), schedule.slots,
                                 schedule.slots + count, head});
    }
  }
  return builder.balanced(blocks);
}

}  // namespace ebb::detail
