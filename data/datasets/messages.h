#pragma once

#include <optional>

#include "core/json.h"

/// Conversations: lists of objects with a `role`.
namespace ebb::datasets {

inline const std::string kSystem = "system";
inline const std::string kUser = "user";
inline const std::string kAssistant = "assistant";
inline const std::string kTool = "tool";

inline const std::string kToolCallsField = "tool_calls";
inline const std::string kReasoningField = "reasoning_content";
inline const std::string kWeightField = "weight";
inline const std::string kGivenRoleField = "given_role";

/// The fields of a record or a message that hold something other than text.
inline const std::vector<std::string> kMediaFields = {"image",  "images", "audio",
                                                      "audios", "video",  "videos"};

/// Whether a value is a message of a role that Ebb knows, in any accepted spelling.
bool is_known_message(const Json& value);

/// Replaces a text part, or a list of them, with its text. Returns false for any other value.
bool join_text_parts(Json& value);

Json make_message(const std::string& role, const Json& content);

bool has_role(const Json& message, const std::string& role);

/// The index of the user's last message. An InputError if there is none.
int64_t last_user_message(const Json& messages);

/// Leaves out an object's null fields, but not a message's `content`.
void drop_null_fields(Json& value, bool nested);

/// Checks a list of messages in any accepted spelling, and returns it in the normal form:
/// - `role` is `system`, `user`, `assistant` or `tool`, or else a role that Ebb does not know.
///   `given_role` keeps a name such as `developer`, which some chat templates prefer.
/// - `content` is text, unless the record gives data such as an object that a tool returned.
/// - `tool_calls`, if there are any, lists `{"type": "function", "function": {name, arguments}}`.
/// - `reasoning_content` holds the reasoning that is not inline in the content.
/// - `weight` holds an assistant's loss weight, unless that is 1.
/// - No field is null.
Json standard_messages(Json messages);

}  // namespace ebb::datasets
