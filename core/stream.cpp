#include "core/stream.h"

#include <c10/core/impl/VirtualGuardImpl.h>

namespace ebb {

void Event::wait() const {
  if (on_device_) on_device_->synchronize();
}

double Event::seconds_since(const Event& earlier) const {
  if (!on_device_) return std::chrono::duration<double>(issued_ - earlier.issued_).count();
  wait();
  return earlier.on_device_->elapsedTime(*on_device_) / 1000;
}

Stream Stream::current(c10::Device device) {
  return Stream(c10::impl::VirtualGuardImpl(device.type()).getStream(device));
}

Stream Stream::create(c10::Device device) {
  if (device.is_cpu()) return current(device);
  return Stream(c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device));
}

Event Stream::record() const {
  Event event;
  event.issued_ = std::chrono::steady_clock::now();
  if (stream_.device().is_cuda()) {
    // BACKEND_DEFAULT, unlike LibTorch's default, keeps the time.
    event.on_device_ = std::make_shared<c10::Event>(c10::kCUDA, c10::EventFlag::BACKEND_DEFAULT);
    event.on_device_->record(stream_);
  }
  return event;
}

void Stream::wait(const Event& event) const {
  if (event.on_device_) event.on_device_->block(stream_);
}

}  // namespace ebb
