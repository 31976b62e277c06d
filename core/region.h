#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "core/device.h"
#include "core/stream.h"

namespace ebb {

/// A run of a region's bytes, wherever they are kept.
struct RegionBytes {
  Tensor bytes;
  int64_t first = 0;
};

/// An address range whose pages can be released and mapped again. Its views, and whatever holds
/// their addresses (autograd, CUDA graphs), stay valid across that. The contents do not.
class Region : public std::enable_shared_from_this<Region> {
 public:
  /// Reserves the addresses only: the region starts released.
  static std::shared_ptr<Region> reserve(at::Device device, int64_t bytes);

  /// A resident region full of zeros.
  static std::shared_ptr<Region> zeros(at::Device device, int64_t bytes);

  /// The region that `tensor` is a view of, or null.
  static Region* of(const Tensor& tensor);

  ~Region();
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  /// A tensor over part of the region, which keeps the region alive. Each call makes a tensor of
  /// its own, because slices of one would share a version counter.
  Tensor view(int64_t byte_offset, at::IntArrayRef shape, at::ScalarType dtype);

  /// All of the region, as a flat tensor.
  Tensor flat(at::ScalarType dtype = at::kByte);

  /// Makes the region resident, with unspecified contents. A no-op if it is.
  void map();

  /// Ends residency now. The pages go once `last_use` is done: at once, or in `finish_release`.
  /// On the CPU they also become unreadable, so that a later use crashes instead of reading zeros.
  void release(const Event& last_use = {});

  /// Waits for the last use of a released region, and returns its pages.
  void finish_release();

  bool resident() const { return resident_; }
  /// Released, but its pages are still there.
  bool releasing() const { return !resident_ && has_pages_; }
  void* start() const { return start_; }
  int64_t bytes() const { return bytes_; }
  at::Device device() const { return device_; }

  /// Set by what offloads the region: the bytes that this rank keeps of it while it is released.
  std::function<RegionBytes()> stored;

  /// It is never mapped, and its views stand for zeros that have no storage yet.
  bool is_placeholder = false;

 private:
  Region(at::Device device, int64_t bytes);

  at::Device device_;
  int64_t bytes_;
  int64_t reserved_bytes_;
  void* start_ = nullptr;
  bool resident_ = false;
  bool has_pages_ = false;
  Event last_use_;
};

/// False only for a view of a released region.
bool is_resident(const Tensor& tensor);

/// Whether the tensor is a weight that `ParameterSet::start_offloaded` has left without storage.
bool is_placeholder(const Tensor& tensor);

/// Elements of a flat tensor, and their values.
struct HeldElements {
  Range elements;
  Tensor values;
};

/// What this rank has of a flat tensor, without moving it: all of it on the device, or its part in
/// the store.
HeldElements held_elements(const Tensor& flat);

/// Throws if `tensor`, which the message calls `what`, is offloaded or freed.
void require_resident(const Tensor& tensor, std::string_view operation, std::string_view what);

}  // namespace ebb
