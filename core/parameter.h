#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "core/arithmetic.h"
#include "core/device.h"
#include "core/stream.h"

namespace ebb {

struct ParameterTraits {
  bool decays = true;     ///< Weight decay applies. Not so for norms and biases.
  bool trainable = true;  ///< Not so for frozen weights and derived tables.
  bool derived = false;   ///< Computed from the config, and in no checkpoint.
  bool expert = false;    ///< Belongs to a mixture's expert, which only some ranks hold.
};

/// A model's tensor. Backward passes add its gradient straight into `main_grad`.
class Parameter {
 public:
  /// The weight reads as zeros and has no storage, until it is packed or `allocate` is called.
  Parameter(std::string name, at::IntArrayRef shape, at::TensorOptions options,
            ParameterTraits traits = {});
  Parameter(const Parameter&) = delete;
  Parameter& operator=(const Parameter&) = delete;

  /// Gives the weight storage of its own, unless it has some.
  void allocate();

  /// The weight, for work on the current stream, which first waits for `written`.
  const Tensor& read() const;

  /// `main_grad`, to add to.
  const Tensor& grad() const;

  /// Orders the current stream after `written`, without asking for the weight.
  void await_update() const;

  /// These throw if `read` or `grad` would return a tensor that is offloaded.
  void require_weight(std::string_view operation) const;
  void require_grad(std::string_view operation) const;

  /// What holds the values on this rank between uses: the shard, or else the parameter itself.
  const Parameter& home() const { return shard != nullptr ? *shard : *this; }

  /// The elements that `home` holds, counted in the flat weight. A shard's may pass its end.
  Range home_elements() const { return {shard_begin, shard_begin + home().weight.numel()}; }

  /// A forward pass will add to `main_grad` on its way back.
  void expect_gradient() { ++pending_gradients_; }

  /// One expected contribution is in. The last calls `on_ready`, so a tied weight checks in once.
  void gradient_added();

  const std::string name;
  ParameterTraits traits;
  Tensor weight;
  Tensor main_grad;  ///< A view of a grad buffer. Undefined outside a DDP wrapper.
  std::function<void()> on_ready;
  /// An update on another stream that compute has not waited for.
  mutable std::optional<Event> written;

  // Under full sharding, `weight` and `main_grad` exist only once `read` or `grad` asks for them.
  Parameter* shard = nullptr;
  int64_t shard_begin = 0;
  std::function<void(bool with_grad)> on_use;

  // While one of these is set, `on_use` brings that tensor to the device if it is offloaded. It
  // stays there only until a parameter of another layer is used.
  bool streams_weight = false;
  bool streams_grad = false;

 private:
  int pending_gradients_ = 0;
};

/// Owns a model's parameters, in order of first use.
class ParameterSet {
 public:
  explicit ParameterSet(at::TensorOptions options) : options_(options) {}

  Parameter& add(std::string name, at::IntArrayRef shape, ParameterTraits traits = {},
                 std::optional<at::ScalarType> dtype = std::nullopt);

  /// Call before the weights have storage. The buffers that they are then packed into start
  /// released, so that a model can be larger than the device.
  void start_offloaded();

  /// Throws if any weight is offloaded.
  void require_resident(std::string_view operation) const;

  /// Orders the current stream after every weight's update, for work that bypasses `read`.
  void await_updates() const {
    for (const Parameter& parameter : parameters_) {
      parameter.streams_weight ? parameter.await_update() : void(parameter.home().read());
    }
  }

  int64_t numel() const;
  at::TensorOptions options() const { return options_; }

  auto begin() { return parameters_.begin(); }
  auto end() { return parameters_.end(); }
  auto begin() const { return parameters_.begin(); }
  auto end() const { return parameters_.end(); }

 private:
  at::TensorOptions options_;
  std::deque<Parameter> parameters_;  // A deque never moves its elements.
};

/// Moves `tensor`'s values into `place` and makes every handle to `tensor` refer to it.
void relocate(const Tensor& tensor, const Tensor& place);

}  // namespace ebb
