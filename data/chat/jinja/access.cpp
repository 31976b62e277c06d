#include "data/chat/jinja/access.h"

#include <algorithm>
#include <charconv>

#include "data/chat/jinja/builtins.h"
#include "data/chat/jinja/loop.h"
#include "data/chat/jinja/print.h"
#include "data/chat/jinja/strings.h"

namespace ebb::jinja {
namespace {

void check_reachable(const Value& object) {
  object.check_defined();
  check(!object.is_markup(), "reaching into the result of 'safe' or 'escape' is not supported");
}

Value missing(const Value& object, const Value& key) {
  return Value::undefined(concat("this ", object.type_name(), " has no ", to_repr(key)));
}

template <typename Items>
Items slice(const Items& items, const Value& start, const Value& stop, const Value& step) {
  const int64_t size = std::ssize(items);
  const int64_t stride = step.is(Type::kNone) ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  check(stride != 0, "a slice's step cannot be zero");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto place = [&](const Value& bound, int64_t fallback) {
    if (bound.is(Type::kNone)) return fallback;
    return std::clamp(bound.integer() + (bound.integer() < 0 ? size : 0), lowest, highest);
  };
  const int64_t first = place(start, stride > 0 ? lowest : highest);
  const int64_t end = place(stop, stride > 0 ? highest : lowest);
  Items taken;
  for (int64_t at = first; stride > 0 ? at < end : at > end; at += stride) {
    taken.push_back(items[at]);
  }
  return taken;
}

}  // namespace

Value get_attribute(const Value& object, const std::string& name) {
  check_reachable(object);
  if (auto method = find_method(object, name)) return *std::move(method);
  if (object.is(Type::kLoop)) return object.loop_state().attribute(name);
  if (object.is(Type::kDict)) {
    if (const Value* item = object.find(name)) return *item;
  } else if (object.is(Type::kNamespace)) {
    // Jinja's sandbox hides attributes that look private.
    const auto found = object.attributes().find(name);
    if (found != object.attributes().end() && !name.starts_with('_')) return found->second;
  }
  return missing(object, name);
}

Value get_item(const Value& object, const Value& key) {
  check_reachable(object);
  if (object.is(Type::kDict)) {
    if (const Value* item = object.find(key)) return *item;
  } else if (key.is_integer() && (object.is_indexed() || object.is(Type::kString))) {
    const int64_t size = object.length();
    const int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
    if (index >= 0 && index < size) {
      return object.is_indexed() ? object.items()[index] : get_slice(object, index, index + 1, {});
    }
  }
  return key.is(Type::kString) ? get_attribute(object, key.string()) : missing(object, key);
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  check_reachable(object);
  if (object.is(Type::kString)) return encode(slice(decode(object.string()), start, stop, step));
  check(object.is_indexed(), "cannot slice a ", object.type_name());
  return Value::sequence(object.type(), slice(object.items(), start, stop, step));
}

Value get_path(const Value& object, const Value& path) {
  if (path.is(Type::kNone)) return object;
  if (!path.is(Type::kString)) return get_item(object, path);
  Value reached = object;
  for (const std::string& part : split(path.string(), ".", -1, Side::kLeft)) {
    int64_t index = -1;
    const char* end = part.data() + part.size();
    const bool is_index = std::from_chars(part.data(), end, index).ptr == end && index >= 0;
    reached = get_item(reached, is_index ? Value(index) : Value(part));
  }
  return reached;
}

}  // namespace ebb::jinja
