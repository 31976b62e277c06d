#include "episodes/chat_request.h"

#include <limits>
#include <mutex>

#include "core/log.h"
#include "data/datasets/json_values.h"
#include "data/datasets/messages.h"
#include "roles/settings.h"

namespace ebb::detail {
namespace {

constexpr size_t kMaxMessages = 2048;
constexpr size_t kMaxTools = 512;
constexpr size_t kMaxTemplateVariables = 64;
constexpr size_t kMaxStops = 64;
constexpr size_t kMaxStopBytes = 256;
constexpr int64_t kMaxChoices = 128;
constexpr int64_t kMaxCount = std::numeric_limits<int32_t>::max();

constexpr double kLeastTopP = 1e-9;

/// Parameters that Ebb does not implement, each with the one value that asks for nothing.
constexpr std::string_view kNeutralValues = R"({
    "frequency_penalty": 0, "presence_penalty": 0, "repetition_penalty": 1, "min_p": 0,
    "logit_bias": {}, "top_logprobs": 0, "min_tokens": 0, "ignore_eos": false, "echo": false,
    "response_format": {"type": "text"}, "modalities": ["text"], "store": false,
    "service_tier": "auto", "spaces_between_special_tokens": false, "add_special_tokens": false})";

/// Parameters that only label a request, and ask for nothing.
constexpr std::array kLabels = {"user", "metadata", "safety_identifier", "prompt_cache_key"};

template <typename... Parts>
void require_parameter(bool condition, const std::string& name, const Parts&... parts) {
  if (!condition) throw ApiError::in_parameter(name, parts...);
}

/// Hands out the members of an object, so that those which nobody asked for can be refused.
class Parameters {
 public:
  /// `prefix` leads to the object, as "stream_options." does.
  explicit Parameters(Json object, std::string prefix = "")
      : object_(std::move(object)), prefix_(std::move(prefix)) {}

  /// Returns null if the parameter is absent.
  Json take(const std::string& name) {
    return object_.contains(name) ? std::exchange(object_[name], Json()) : Json();
  }

  Json take(const std::string& name, Json::value_t type, const std::string& expected) {
    Json value = take(name);
    require_parameter(value.is_null() || value.type() == type, prefix_ + name, "expected ",
                      expected, ", found ", value.type_name());
    return value;
  }

  std::optional<bool> flag(const std::string& name) {
    const Json value = take(name, Json::value_t::boolean, "true or false");
    return value.is_null() ? std::nullopt : std::optional(value.get<bool>());
  }

  std::optional<std::string> text(const std::string& name) {
    const Json value = take(name, Json::value_t::string, "a string");
    return value.is_null() ? std::nullopt : std::optional(value.get<std::string>());
  }

  Json list(const std::string& name, size_t most) {
    Json value = take(name, Json::value_t::array, "a list");
    require_parameter(value.size() <= most, name, "there may be ", most, " items, and there are ",
                      value.size());
    return value.is_null() ? Json::array() : std::move(value);
  }

  Json object(const std::string& name) {
    Json value = take(name, Json::value_t::object, "an object");
    return value.is_null() ? Json::object() : std::move(value);
  }

  std::optional<double> number(const std::string& name, double least, double most) {
    const Json value = take(name);
    if (value.is_null()) return std::nullopt;
    require_parameter(value.is_number() && value >= least && value <= most, name,
                      "expected a number from ", least, " to ", most);
    return value.get<double>();
  }

  std::optional<int64_t> integer(const std::string& name, int64_t least, int64_t most) {
    const Json value = take(name);
    return value.is_null() ? std::nullopt : std::optional(to_integer(value, name, least, most));
  }

  static int64_t to_integer(const Json& value, const std::string& name, int64_t least,
                            int64_t most) {
    const bool fits = value.is_number_unsigned() ? std::in_range<int64_t>(value.get<uint64_t>())
                                                 : value.is_number_integer();
    require_parameter(fits && value.get<int64_t>() >= least && value.get<int64_t>() <= most, name,
                      "expected an integer from ", least, " to ", most);
    return value.get<int64_t>();
  }

  void refuse_the_rest() const {
    for (const auto& [name, value] : object_.items()) {
      if (value.is_null()) continue;
      throw ApiError({.code = "unsupported_parameter", .param = prefix_ + name},
                     concat("the parameter ", excerpt(prefix_ + name), " is not supported"));
    }
  }

 private:
  Json object_;
  std::string prefix_;
};

Parameters parse_body(std::string_view body) {
  Json value;
  try {
    value = parse_json(body, "the request's body");
  } catch (const InputError& error) {
    throw ApiError({}, error.what());
  }
  if (!value.is_object()) {
    throw ApiError({}, concat("the request's body: expected an object, found ", value.type_name()));
  }
  return Parameters(std::move(value));
}

Json read_messages(Parameters& parameters) {
  Json messages = parameters.list("messages", kMaxMessages);
  require_parameter(!messages.empty(), "messages", "expected a list of at least one message");
  try {
    messages = datasets::standard_messages(std::move(messages));
  } catch (const InputError& error) {
    throw ApiError::in_parameter("messages", error.what());
  }
  for (const Json& message : messages) {
    require_parameter(datasets::is_known_message(message), "messages", "the role ",
                      excerpt(text_in(message, "role")),
                      " is not one of: system, developer, user, assistant, tool");
  }
  return messages;
}

void check_tool(const Json& tool, const std::string& name) {
  require_parameter(text_in(tool, "type") == "function" && tool.contains("function") &&
                        !text_in(tool["function"], "name").empty(),
                    name, R"(expected {"type": "function", "function": {"name": ...}})");
  const Json& function = tool["function"];
  const Json schema = function.value("parameters", Json());
  require_parameter(schema.is_null() || schema.is_object(), name + ".function.parameters",
                    "expected a JSON schema, found ", schema.type_name());
  const Json strict = function.value("strict", Json());
  require_parameter(strict.is_null() || strict.is_boolean(), name + ".function.strict",
                    "expected true or false");
  if (strict != true) return;
  // Agent frameworks mark every tool as strict, so a refusal would shut them out.
  static std::once_flag warned;
  std::call_once(warned, [] {
    log::warning(
        "a request has a strict tool, but decoding is not constrained, so a call's arguments may "
        "not fit its schema");
  });
}

Conversation read_conversation(Parameters& parameters) {
  Conversation conversation{.messages = read_messages(parameters),
                            .tools = parameters.list("tools", kMaxTools),
                            .template_variables = parameters.object("chat_template_kwargs")};
  for (size_t i = 0; i < conversation.tools.size(); ++i) {
    check_tool(conversation.tools[i], concat("tools[", i, "]"));
  }
  const Json& variables = conversation.template_variables;
  require_parameter(variables.size() <= kMaxTemplateVariables, "chat_template_kwargs",
                    "there may be ", kMaxTemplateVariables, " variables");
  for (const char* name :
       {"messages", "tools", "add_generation_prompt", "continue_final_message"}) {
    require_parameter(!variables.contains(name), "chat_template_kwargs", "'", name,
                      "' is a parameter of the request itself");
  }
  const bool continues = parameters.flag("continue_final_message").value_or(false);
  conversation.continue_final_message = continues;
  conversation.add_generation_prompt =
      parameters.flag("add_generation_prompt").value_or(!continues);
  require_parameter(!continues || !conversation.add_generation_prompt, "continue_final_message",
                    "it cannot be combined with 'add_generation_prompt'");
  return conversation;
}

void read_tool_choice(Parameters& parameters, ChatRequest& request) {
  const Json choice = parameters.take("tool_choice");
  require_parameter(choice.is_null() || choice == "auto" || choice == "none", "tool_choice",
                    R"(only "auto" and "none" are supported, because decoding is not constrained)");
  request.parses_tool_calls = !request.conversation.tools.empty() && choice != "none";
  require_parameter(
      parameters.flag("parallel_tool_calls").value_or(true) || !request.parses_tool_calls,
      "parallel_tool_calls", "only true is supported, because decoding is not constrained");
}

void read_sampling(Parameters& parameters, ChatRequest& request) {
  const double temperature = parameters.number("temperature", 0, 100).value_or(1);
  request.sampling = {
      .temperature = temperature < detail::kLeastTemperature ? 0 : temperature,
      .top_k = std::max<int64_t>(parameters.integer("top_k", -1, kMaxCount).value_or(0), 0),
      .top_p = std::max(parameters.number("top_p", 0, 1).value_or(1), kLeastTopP)};
  request.choices = parameters.integer("n", 1, kMaxChoices).value_or(1);
  request.seed = parameters.integer("seed", std::numeric_limits<int64_t>::min(),
                                    std::numeric_limits<int64_t>::max());
}

void read_stops(Parameters& parameters, ChatRequest& request) {
  const auto limit = parameters.integer("max_tokens", 1, kMaxCount);
  const auto newer_limit = parameters.integer("max_completion_tokens", 1, kMaxCount);
  require_parameter(!limit || !newer_limit || limit == newer_limit, "max_tokens",
                    "it differs from 'max_completion_tokens'");
  request.max_tokens = limit ? limit : newer_limit;

  const Json stops = parameters.take("stop");
  require_parameter(!stops.is_object() && stops.size() <= kMaxStops, "stop",
                    "expected a string or a list of at most ", kMaxStops);
  for (const Json& stop : stops) {  // A value that is no list counts as a list of one.
    const std::string_view text = text_of(stop);
    require_parameter(!text.empty() && text.size() <= kMaxStopBytes, "stop",
                      "expected strings of 1 to ", kMaxStopBytes, " bytes");
    request.stop.emplace_back(text);
  }
  for (const Json& id : parameters.list("stop_token_ids", kMaxStops)) {
    request.stop_token_ids.push_back(Parameters::to_integer(id, "stop_token_ids", 0, kMaxCount));
  }
}

void read_output_options(Parameters& parameters, ChatRequest& request) {
  const auto read = [&](const std::string& name, bool& flag) {
    flag = parameters.flag(name).value_or(flag);
  };
  read("include_stop_str_in_output", request.include_stop_str_in_output);
  read("skip_special_tokens", request.skip_special_tokens);
  read("logprobs", request.logprobs);
  read("return_token_ids", request.return_token_ids);
  read("return_tokens_as_token_ids", request.return_tokens_as_token_ids);
  read("stream", request.stream);
  Parameters stream_options(parameters.object("stream_options"), "stream_options.");
  request.include_usage = stream_options.flag("include_usage").value_or(false);
  stream_options.refuse_the_rest();
}

void accept_neutral_values(Parameters& parameters) {
  static const Json kNeutral = Json::parse(kNeutralValues);
  for (const auto& [name, neutral] : kNeutral.items()) {
    const Json value = parameters.take(name);
    if (value.is_null() || value == neutral) continue;
    throw ApiError({.code = "unsupported_value", .param = name},
                   concat("'", name, "': only ", neutral, " is supported"));
  }
  for (const char* name : kLabels) parameters.take(name);
}

}  // namespace

ChatRequest parse_chat_request(std::string_view body) {
  Parameters parameters = parse_body(body);
  ChatRequest request{.model = parameters.text("model"),
                      .conversation = read_conversation(parameters)};
  read_tool_choice(parameters, request);
  read_sampling(parameters, request);
  read_stops(parameters, request);
  read_output_options(parameters, request);
  accept_neutral_values(parameters);
  parameters.refuse_the_rest();
  return request;
}

TokenizeRequest parse_tokenize_request(std::string_view body) {
  Parameters parameters = parse_body(body);
  TokenizeRequest request{.model = parameters.text("model"), .prompt = parameters.text("prompt")};
  request.add_special_tokens =
      parameters.flag("add_special_tokens").value_or(request.prompt.has_value());
  if (request.prompt) {
    require_parameter(parameters.take("messages").is_null(), "messages",
                      "it cannot be combined with 'prompt'");
  } else {
    request.conversation = read_conversation(parameters);
    require_parameter(!request.add_special_tokens, "add_special_tokens",
                      "the chat template writes the special tokens of messages");
  }
  parameters.refuse_the_rest();
  return request;
}

}  // namespace ebb::detail
