// The filters that work on lists and dicts.
#include <algorithm>

#include "data/chat/jinja/access.h"
#include "data/chat/jinja/builtins.h"
#include "data/chat/jinja/operators.h"
#include "data/chat/jinja/print.h"
#include "data/chat/jinja/strings.h"

namespace ebb::jinja {
namespace {

/// Removes the first positional argument and returns it.
Value shift(Arguments& arguments, const char* what) {
  check(!arguments.positional.empty(), "the name of ", what, " is missing");
  Value first = arguments.positional.front();
  arguments.positional.erase(arguments.positional.begin());
  return first;
}

/// `map` and `select` take anything false, None included, for empty.
List items_unless_false(const Value& value) { return value.truthy() ? value.iterate() : List(); }

/// What items are ordered by: one of their attributes, by default without regard to case.
struct SortKey {
  Value attribute;
  Value case_sensitive;

  Value operator()(const Value& item) const {
    const Value key = get_path(item, attribute);
    return key.is(Type::kString) && !case_sensitive.truthy() ? lower(key.string()) : key;
  }
};

Value sorted(List items, const SortKey& key, bool descending) {
  std::ranges::stable_sort(items, [&](const Value& left, const Value& right) {
    const Value first = key(descending ? right : left);
    const Value second = key(descending ? left : right);
    return first != second && less_than(first, second);
  });
  return Value::list(std::move(items));
}

Value sort_filter(const Value& value, const Arguments& arguments) {
  const auto [reverse, case_sensitive, attribute] =
      unpack(arguments, {{"reverse", false}, {"case_sensitive", false}, {"attribute", Value()}});
  check(to_text(attribute).find(',') == std::string::npos,
        "sorting by several attributes is not supported");
  return sorted(value.iterate(), {attribute, case_sensitive}, reverse.truthy());
}

List pairs_of(const Value& dict) {
  List pairs;
  for (const auto& [key, item] : dict.entries()) {
    pairs.push_back(Value::sequence(Type::kTuple, {key, item}));
  }
  return pairs;
}

Value items_filter(const Value& value) {
  return Value::generator(value.is(Type::kUndefined) ? List() : pairs_of(value));
}

Value dictsort_filter(const Value& value, const Arguments& arguments) {
  const auto [case_sensitive, by, reverse] =
      unpack(arguments, {{"case_sensitive", false}, {"by", "key"}, {"reverse", false}});
  check(by == "key" || by == "value", "'dictsort' sorts by key or by value");
  return sorted(pairs_of(value), {by == "key" ? 0 : 1, case_sensitive}, reverse.truthy());
}

SortKey unpack_sort_key(const Arguments& arguments) {
  const auto [case_sensitive, attribute] =
      unpack(arguments, {{"case_sensitive", false}, {"attribute", Value()}});
  return {attribute, case_sensitive};
}

Value unique_filter(const Value& value, const Arguments& arguments) {
  const SortKey key = unpack_sort_key(arguments);
  List kept;
  for (const Value& item : value.iterate()) {
    if (std::ranges::find(kept, key(item), key) == kept.end()) kept.push_back(item);
  }
  return Value::generator(std::move(kept));
}

Value no_item() { return Value::undefined("the sequence is empty"); }

Builtin extreme_filter(bool largest) {
  return [largest](const Value& value, const Arguments& arguments) {
    const SortKey key = unpack_sort_key(arguments);
    const List items = value.iterate();
    if (items.empty()) return no_item();
    return largest ? *std::ranges::max_element(items, less_than, key)
                   : *std::ranges::min_element(items, less_than, key);
  };
}

Value first_filter(const Value& value) {
  const List items = value.iterate(1);
  return items.empty() ? no_item() : items.front();
}

Value last_filter(const Value& value) {
  check(!value.is(Type::kGenerator), "'last' cannot take a generator; apply 'list' first");
  const List items = value.iterate();
  return items.empty() ? no_item() : items.back();
}

Value reverse_filter(const Value& value) {
  if (value.is(Type::kString)) return get_slice(value, {}, {}, -1);
  List items = value.iterate();
  std::ranges::reverse(items);
  return Value::sequence(value.is(Type::kGenerator) ? Type::kList : Type::kGenerator, items);
}

Value join_filter(const Value& value, const Arguments& arguments) {
  const auto [separator, attribute] = unpack(arguments, {{"d", ""}, {"attribute", Value()}});
  std::string text;
  const List items = value.iterate();
  for (const Value& item : items) {
    if (&item != items.data()) append(text, to_text(separator));
    append(text, to_text(get_path(item, attribute)));
  }
  return text;
}

Value sum_filter(const Value& value, const Arguments& arguments) {
  auto [attribute, total] = unpack(arguments, {{"attribute", Value()}, {"start", 0}});
  for (const Value& item : value.iterate()) {
    total = calculate("+", total, get_path(item, attribute));
  }
  return total;
}

Value map_filter(const Value& value, Arguments arguments) {
  List items = items_unless_false(value);
  if (arguments.positional.empty()) {
    const auto [attribute, fallback] = unpack(arguments, {{"attribute"}, {"default", Value()}});
    for (Value& item : items) {
      item = get_path(item, attribute);
      if (item.is(Type::kUndefined) && !fallback.is(Type::kNone)) item = fallback;
    }
  } else {
    const std::string filter = shift(arguments, "a filter").string();
    for (Value& item : items) item = apply_filter(filter, item, arguments);
  }
  return Value::generator(std::move(items));
}

Builtin select_filter(bool wanted, bool by_attribute) {
  return [=](const Value& value, Arguments arguments) {
    const Value attribute = by_attribute ? shift(arguments, "an attribute") : Value();
    const Builtin test = arguments.positional.empty()
                             ? plain(&Value::truthy)
                             : find_test(shift(arguments, "a test").string());
    List items = items_unless_false(value);
    std::erase_if(items, [&](const Value& item) {
      return test(get_path(item, attribute), arguments).truthy() != wanted;
    });
    return Value::generator(std::move(items));
  };
}

}  // namespace

const BuiltinTable& collection_filters() {
  static const BuiltinTable table = {
      {"count", plain(&Value::length)},
      {"dictsort", dictsort_filter},
      {"first", plain(first_filter)},
      {"items", plain(items_filter)},
      {"join", join_filter},
      {"last", plain(last_filter)},
      {"length", plain(&Value::length)},
      {"list", plain([](const Value& value) { return Value::list(value.iterate()); })},
      {"map", map_filter},
      {"max", extreme_filter(/*largest=*/true)},
      {"min", extreme_filter(/*largest=*/false)},
      {"reject", select_filter(/*wanted=*/false, /*by_attribute=*/false)},
      {"rejectattr", select_filter(/*wanted=*/false, /*by_attribute=*/true)},
      {"reverse", plain(reverse_filter)},
      {"select", select_filter(/*wanted=*/true, /*by_attribute=*/false)},
      {"selectattr", select_filter(/*wanted=*/true, /*by_attribute=*/true)},
      {"sort", sort_filter},
      {"sum", sum_filter},
      {"unique", unique_filter},
  };
  return table;
}

}  // namespace ebb::jinja
