#pragma once

#include <string>

#include "data/chat/jinja/value.h"

/// Reaching into a value. What a value lacks is undefined; reaching into that is a Failure.
namespace ebb::jinja {

/// `object.name`: a method if there is one, and otherwise an item.
Value get_attribute(const Value& object, const std::string& name);

/// `object[key]`: an item if there is one, and otherwise a method.
Value get_item(const Value& object, const Value& key);

/// `object[start:stop:step]`, with None for a part that is left out.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

/// Follows a filter's `attribute` argument, such as "function.name" or 0. None is the object.
Value get_path(const Value& object, const Value& path);

}  // namespace ebb::jinja
