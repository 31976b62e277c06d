#include "data/chat/jinja/loop.h"

#include "data/chat/jinja/arguments.h"

namespace ebb::jinja {

Loop::Loop(List candidates, std::function<bool(const Value&)> keep)
    : candidates_(std::move(candidates)), keep_(std::move(keep)) {}

bool Loop::advance() {
  if (!has_item(index_ + 1)) return false;
  ++index_;
  return true;
}

void Loop::finish() { keep_ = nullptr; }

bool Loop::has_item(int64_t index) {
  while (index >= std::ssize(kept_) && examined_ < candidates_.size()) {
    check(keep_ != nullptr, "looking ahead in a loop that is over is not supported");
    const Value& candidate = candidates_[examined_++];
    if (keep_(candidate)) kept_.push_back(candidate);
  }
  return index < std::ssize(kept_);
}

int64_t Loop::length() {
  has_item(INT64_MAX);
  return std::ssize(kept_);
}

Value Loop::attribute(const std::string& name) {
  if (name == "index") return index_ + 1;
  if (name == "index0") return index_;
  if (name == "first") return index_ == 0;
  if (name == "last") return !has_item(index_ + 1);
  if (name == "length") return length();
  if (name == "revindex") return length() - index_;
  if (name == "revindex0") return length() - index_ - 1;
  if (name == "depth") return 1;
  if (name == "depth0") return 0;
  if (name == "previtem") {
    return index_ > 0 ? kept_[index_ - 1] : Value::undefined("there is no previous item");
  }
  if (name == "nextitem") {
    return has_item(index_ + 1) ? kept_[index_ + 1] : Value::undefined("there is no next item");
  }
  if (name == "cycle") {
    return Value::function([index = index_](const Arguments& arguments) {
      check(!arguments.positional.empty(), "'loop.cycle' needs something to cycle through");
      return arguments.positional[index % arguments.positional.size()];
    });
  }
  return Value::undefined(concat("'loop.", name, "' is unknown or not supported"));
}

}  // namespace ebb::jinja
