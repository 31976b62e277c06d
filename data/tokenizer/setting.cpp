#include "data/tokenizer/setting.h"

#include <nlohmann/json.hpp>

#include "data/tokenizer/unicode.h"

namespace ebb::tokenization {
namespace {

/// Sequences of stages are read by recursion, which must not exhaust the stack.
constexpr int kMaxDepth = 64;

}  // namespace

// This is not ebb::Json, whose ordered objects take quadratic time to build from a vocabulary.
Setting Setting::parse(std::string_view json, const std::string& file) {
  Setting root;
  root.file_ = std::make_shared<const std::string>(file);
  try {
    root.value_ = std::make_shared<const nlohmann::json>(nlohmann::json::parse(json));
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();
    root.refuse("bad JSON: ", message.substr(message.find("] ") + 2));
  }
  root.expect(root.is_object(), "an object");
  return root;
}

bool Setting::is_null() const { return value_->is_null(); }
bool Setting::is_string() const { return value_->is_string(); }
bool Setting::is_array() const { return value_->is_array(); }
bool Setting::is_object() const { return value_->is_object(); }

bool Setting::has(std::string_view key) const { return value_->contains(key); }

size_t Setting::size() const {
  expect(is_array(), "an array");
  return value_->size();
}

Setting Setting::operator[](std::string_view key) const {
  static const nlohmann::json kNull;
  expect(is_object() || is_null(), "an object");
  const auto member = value_->find(key);
  return child(member == value_->end() ? kNull : *member,
               (place_.empty() ? "" : place_ + ".").append(key));
}

Setting Setting::operator[](size_t index) const {
  if (index >= size()) refuse("expected at least ", index + 1, " items, found ", size());
  return child((*value_)[index], place_ + "[" + std::to_string(index) + "]");
}

void Setting::for_each_item(const std::function<void(const Setting&)>& visit) const {
  if (is_null()) return;
  for (size_t index = 0; index < size(); ++index) visit((*this)[index]);
}

void Setting::for_each_member(
    const std::function<void(const std::string&, const Setting&)>& visit) const {
  if (is_null()) return;
  expect(is_object(), "an object");
  for (const auto& [key, value] : value_->get_ref<const nlohmann::json::object_t&>()) {
    visit(key, child(value, place_.empty() ? key : place_ + "." + key));
  }
}

const std::string& Setting::string() const {
  expect(is_string(), "a string");
  return value_->get_ref<const std::string&>();
}

std::string Setting::string_or(std::string_view fallback) const {
  return is_null() ? std::string(fallback) : string();
}

const std::string& Setting::character() const {
  if (count_characters(string()) != 1) refuse("expected one character, found \"", string(), '"');
  return string();
}

bool Setting::flag_or(bool fallback) const {
  if (is_null()) return fallback;
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

int64_t Setting::count(int64_t highest) const {
  expect(value_->is_number(), "a whole number");
  if (!value_->is_number_unsigned() || value_->get<uint64_t>() > static_cast<uint64_t>(highest)) {
    refuse("expected a whole number from 0 to ", highest, ", found ", value_->dump());
  }
  return value_->get<int64_t>();
}

double Setting::number() const {
  expect(value_->is_number(), "a number");
  return value_->get<double>();
}

void Setting::refuse_as_unsupported(std::string_view supported) const {
  refuse('"', string(), "\" is not supported; Ebb reads ", supported);
}

Setting Setting::child(const nlohmann::json& value, std::string place) const {
  if (depth_ == kMaxDepth) refuse("nested too deeply");
  Setting child;
  child.value_ = {value_, &value};
  child.file_ = file_;
  child.place_ = std::move(place);
  child.depth_ = depth_ + 1;
  return child;
}

void Setting::expect(bool condition, std::string_view expected) const {
  if (condition) return;
  refuse("expected ", expected, ", found ", is_null() ? "nothing" : value_->type_name());
}

}  // namespace ebb::tokenization
