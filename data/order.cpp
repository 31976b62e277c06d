#include "data/order.h"

#include <limits>

namespace ebb {

ExampleOrder::ExampleOrder(const std::vector<Source>& sources, Place start)
    : start_(std::move(start)) {
  int64_t first = 0;
  for (const Source& source : sources) {
    sources_.push_back({source, first});
    first += source.count;
  }
  start_.taken.resize(sources.size());
  place_ = start_;
}

/// Weighted round-robin: the next source is the one that has given the fewest examples for its
/// weight.
size_t ExampleOrder::next_source() const {
  size_t next = 0;
  double earliest = std::numeric_limits<double>::infinity();
  for (size_t i = 0; i < sources_.size(); ++i) {
    if (sources_[i].count == 0 || sources_[i].weight == 0) continue;
    const double due =
        (static_cast<double>(place_.taken[i] - start_.taken[i]) + 0.5) / sources_[i].weight;
    if (due < earliest) next = i;
    earliest = std::min(earliest, due);
  }
  return next;
}

void ExampleOrder::move_to(int64_t position) {
  if (sources_.size() == 1) {
    place_.position = position;
    place_.taken[0] = start_.taken[0] + position - start_.position;
    return;
  }
  if (position < place_.position) place_ = start_;
  for (; place_.position < position; ++place_.position) ++place_.taken[next_source()];
}

ExampleOrder::Place ExampleOrder::place_at(int64_t position) {
  move_to(position);
  return place_;
}

int64_t ExampleOrder::at(int64_t position) {
  move_to(position);
  const size_t next = next_source();
  Passes& source = sources_[next];
  const int64_t taken = place_.taken[next];
  if (!source.shuffle) return source.first + taken % source.count;
  if (const int64_t pass = taken / source.count; pass != source.ordered_pass) {
    source.order = permutation(source.count, source.shuffle->at(pass));
    source.ordered_pass = pass;
  }
  return source.first + source.order[taken % source.count];
}

}  // namespace ebb
