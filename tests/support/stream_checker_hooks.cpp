// Connects LibTorch to the stream checker. A device guard implementation gives the CPU streams and
// events, and a RecordFunction callback reports what each operation reads and writes.
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <chrono>
#include <set>

#include "tests/support/stream_checker.h"

namespace ebb::detail {
namespace {

/// Behaves as LibTorch's own implementation for the CPU on threads that have no checker.
class CheckedCpu : public c10::impl::NoOpDeviceGuardImpl<c10::kCPU> {
 public:
  c10::Stream getStream(c10::Device /*device*/) const noexcept override {
    return cpu_stream(checker() != nullptr ? checker()->current_stream() : 0);
  }

  c10::Stream getNewStream(c10::Device /*device*/, int /*priority*/) const override {
    return cpu_stream(checker() != nullptr ? checker()->new_stream() : 0);
  }

  c10::Stream exchangeStream(c10::Stream stream) const noexcept override {
    return cpu_stream(checker() != nullptr ? checker()->exchange_stream(stream.id()) : 0);
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {
    delete point(*event);
    *event = new Point{checker()->record(stream.id()), std::chrono::steady_clock::now()};
  }

  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete point(event);
  }

  void block(void* event, const c10::Stream& stream) const override {
    if (checker() != nullptr) checker()->wait(stream.id(), point(event)->clock);
  }

  void synchronizeEvent(void* event) const override {
    block(event, cpu_stream(StreamChecker::kHost));
  }

  bool queryEvent(void* event) const override {
    return checker() == nullptr || checker()->done(point(event)->clock);
  }

  double elapsedTime(void* begin, void* end, c10::DeviceIndex /*index*/) const override {
    return std::chrono::duration<double, std::milli>(point(end)->time - point(begin)->time).count();
  }

 private:
  struct Point {
    StreamChecker::Clock clock;
    std::chrono::steady_clock::time_point time;
  };

  static StreamChecker* checker() { return StreamChecker::active(); }
  static Point* point(void* event) { return static_cast<Point*>(event); }
  static c10::Stream cpu_stream(c10::StreamId id) {
    return c10::Stream(c10::Stream::UNSAFE, c10::kCPU, id);
  }
};

/// Whether an operation uses only the shapes and types of its tensors, although its schema does not
/// mark it as a view.
bool ignores_values(const c10::OperatorHandle& op) {
  static const std::set<std::string> names = {"aten::_has_compatible_shallow_copy_type",
                                              "aten::_unsafe_view", "aten::result_type",
                                              "aten::set_data"};
  const std::string& name = op.schema().name();
  return names.contains(name) || name.ends_with("_like") || name.starts_with("aten::new_") ||
         op.hasTag(at::Tag::inplace_view);
}

void report_argument(StreamChecker& checker, const at::RecordFunction& call, size_t index,
                     const Tensor& tensor) {
  const auto memory = checker.memory_of(tensor);
  const auto operator_name = memory ? call.operator_name() : std::nullopt;
  if (!operator_name) return;
  const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchema(*operator_name).value();
  const std::string& name = operator_name->name;
  const c10::AliasInfo* alias = op.schema().arguments()[index].alias_info();
  const bool writes = alias != nullptr && alias->isWrite();
  // `.cpu()` is a view here, but a copy on a GPU. Other operations that only sometimes return a
  // view, such as `contiguous`, are seen through the `copy_` that they call.
  const bool is_view = alias != nullptr && !writes && name != "aten::to";
  if (is_view || ignores_values(op)) return;
  // The host store is a CPU tensor on a GPU machine too, so only asynchronous copies use it from a
  // stream.
  const bool on_stream = memory == StreamObserver::Memory::kRegion ||
                         (name == "aten::copy_" && call.inputs()[2].toBool());
  checker.access(name, on_stream ? checker.current_stream() : StreamChecker::kHost, tensor, writes);
}

std::unique_ptr<at::ObserverContext> report_operation(const at::RecordFunction& call) {
  StreamChecker* checker = StreamChecker::active();
  if (checker == nullptr) return nullptr;  // Gloo's threads inherit the callback.
  for (size_t i = 0; i < call.inputs().size(); ++i) {
    const c10::IValue& input = call.inputs()[i];
    for (const c10::IValue& value : input.isList() ? input.toListRef() : c10::ArrayRef(input)) {
      if (value.isTensor()) report_argument(*checker, call, i, value.toTensor());
    }
  }
  return nullptr;
}

}  // namespace

at::CallbackHandle install_stream_checker_hooks() {
  // LibTorch keeps using the implementation until the process ends, so it is never destroyed.
  static const c10::impl::DeviceGuardImplRegistrar registrar(c10::kCPU, new CheckedCpu);
  return at::addThreadLocalCallback(at::RecordFunctionCallback(report_operation)
                                        .needsInputs(true)
                                        .scopes({at::RecordScope::FUNCTION}));
}

}  // namespace ebb::detail
