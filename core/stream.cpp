#include "core/stream.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>

#include "core/stream_observer.h"

namespace ebb {

Event Event::all(const std::vector<Event>& events) {
  Event joined;
  for (const Event& event : events) {
    std::ranges::copy(event.on_device_, std::back_inserter(joined.on_device_));
  }
  return joined;
}

bool Event::done() const { return std::ranges::all_of(on_device_, &c10::Event::query); }

void Event::wait() const { std::ranges::for_each(on_device_, &c10::Event::synchronize); }

double Event::seconds_since(const Event& earlier) const {
  if (on_device_.empty()) return std::chrono::duration<double>(issued_ - earlier.issued_).count();
  wait();
  return earlier.on_device_.back()->elapsedTime(*on_device_.back()) / 1000;
}

Stream Stream::current(c10::Device device) {
  return Stream(c10::impl::VirtualGuardImpl(device.type()).getStream(device));
}

Stream Stream::create(c10::Device device) {
  const c10::impl::VirtualGuardImpl backend(device.type());
  // On the CPU a new stream is the default stream, except under the tests' stream checker.
  return Stream(device.is_cpu() ? backend.getNewStream(device)
                                : backend.getStreamFromGlobalPool(device, /*isHighPriority=*/true));
}

Event Stream::record() const {
  Event event;
  event.issued_ = std::chrono::steady_clock::now();
  if (stream_.device().is_cuda() || detail::stream_observer != nullptr) {
    // BACKEND_DEFAULT, unlike LibTorch's default, keeps the time.
    event.on_device_.push_back(
        std::make_shared<c10::Event>(stream_.device_type(), c10::EventFlag::BACKEND_DEFAULT));
    event.on_device_.back()->record(stream_);
  }
  return event;
}

void Stream::wait(const Event& event) const {
  for (const auto& point : event.on_device_) point->block(stream_);
}

}  // namespace ebb
