#include "tests/support/stream_checker.h"

#include <ATen/EmptyTensor.h>
#include <gtest/gtest.h>

#include <limits>

#include "core/error.h"
#include "core/region.h"

namespace ebb::detail {
namespace {

using Clock = StreamChecker::Clock;

bool has_reached(const Clock& clock, c10::StreamId stream, int64_t tick) {
  return tick <= (stream < std::ssize(clock) ? clock[stream] : 0);
}

/// The start of the region or of the storage that a tensor lies in.
const void* mapping_start(const Tensor& tensor) {
  const Region* region = Region::of(tensor);
  return region != nullptr ? region->start() : tensor.storage().data();
}

std::string stream_name(c10::StreamId stream) {
  if (stream == StreamChecker::kHost) return "the host";
  return stream == StreamChecker::kCompute ? "the compute stream" : concat("stream ", stream);
}

}  // namespace

StreamChecker::StreamChecker() {
  require(stream_observer == nullptr, "StreamChecker: this thread already has a checker");
  callback_ = install_stream_checker_hooks();
  stream_observer = this;
}

StreamChecker::~StreamChecker() {
  stream_observer = nullptr;
  at::removeCallback(callback_);
}

c10::StreamId StreamChecker::new_stream() {
  clocks_.emplace_back();
  return std::ssize(clocks_) - 1;
}

Clock& StreamChecker::clock_of(c10::StreamId stream) {
  Clock& clock = clocks_.at(stream);
  clock.resize(clocks_.size());
  return clock;
}

const Clock& StreamChecker::tick(c10::StreamId stream) {
  wait(stream, clocks_[kHost]);  // Work cannot start before the host has queued it.
  Clock& clock = clock_of(stream);
  ++clock[stream];
  return clock;
}

void StreamChecker::wait(c10::StreamId stream, const Clock& point) {
  Clock& clock = clock_of(stream);
  for (size_t i = 0; i < point.size(); ++i) clock.at(i) = std::max(clock.at(i), point[i]);
}

bool StreamChecker::done(const Clock& point) const {
  for (c10::StreamId stream = 0; stream < std::ssize(point); ++stream) {
    if (!has_reached(clocks_[kHost], stream, point[stream])) return false;
  }
  return true;
}

void StreamChecker::synchronize() {
  for (const Clock& clock : clocks_) wait(kHost, clock);
}

void StreamChecker::on_map(const void* start, Memory memory) { mappings_[start] = {memory, {}}; }

void StreamChecker::on_unmap(const void* start) {
  if (auto mapping = mappings_.extract(start)) {
    check(mapping.mapped(), {"unmapping", kHost, {0, std::numeric_limits<int64_t>::max()}, true});
  }
}

std::optional<StreamObserver::Memory> StreamChecker::memory_of(const Tensor& tensor) const {
  if (!tensor.defined() || !tensor.has_storage() || tensor.numel() == 0) return std::nullopt;
  const Memory memory = Region::of(tensor) != nullptr ? Memory::kRegion : Memory::kHostStore;
  // A region that died on one of Gloo's threads leaves an entry, whose address may be in use again.
  const auto found = mappings_.find(mapping_start(tensor));
  if (found == mappings_.end() || found->second.memory != memory) return std::nullopt;
  return memory;
}

void StreamChecker::access(const std::string& operation, c10::StreamId stream, const Tensor& tensor,
                           bool writes) {
  if (!memory_of(tensor)) return;
  const void* start = mapping_start(tensor);
  const int64_t first =
      static_cast<const char*>(tensor.const_data_ptr()) - static_cast<const char*>(start);
  const auto bytes = static_cast<int64_t>(
      at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize()));
  check(mappings_.at(start), {operation, stream, {first, first + bytes}, writes});
}

void StreamChecker::check(Mapping& mapping, Access access) {
  const Clock& now = tick(access.stream);
  access.tick = now[access.stream];
  const auto describe = [](const Access& each) {
    return concat(each.operation, " (a ", each.writes ? "write" : "read", ") on ",
                  stream_name(each.stream));
  };
  for (const Access& earlier : mapping.history) {
    const Range common = earlier.bytes.intersect(access.bytes);
    const bool conflicts = common.size() > 0 && (earlier.writes || access.writes);
    if (!conflicts || has_reached(now, earlier.stream, earlier.tick)) continue;
    // One missing wait causes many races, so only the first is reported.
    if (std::exchange(reported_, true)) break;
    ADD_FAILURE() << "stream race: " << describe(access) << " does not wait for "
                  << describe(earlier) << ", at bytes " << common.begin << " to " << common.end
                  << (mapping.memory == Memory::kRegion ? " of a region" : " of the host store");
  }
  // An access can be forgotten if all later work follows it, or if whatever would race with it
  // would also race with the new one.
  std::erase_if(mapping.history, [&](const Access& earlier) {
    const bool covered = earlier.bytes.intersect(access.bytes).size() == earlier.bytes.size() &&
                         (access.writes || !earlier.writes);
    return has_reached(covered ? now : clocks_[kHost], earlier.stream, earlier.tick);
  });
  mapping.history.push_back(std::move(access));
}

}  // namespace ebb::detail
