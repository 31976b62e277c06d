#pragma once

#include "core/error.h"
#include "core/json.h"

namespace ebb::detail {

/// A request's failure, as the OpenAI API reports it.
class ApiError : public Error {
 public:
  struct Kind {
    int status = 400;
    std::string code;   ///< A name for programs to test, if there is one.
    std::string param;  ///< The parameter at fault, if there is one.
  };

  ApiError(Kind kind, const std::string& message) : Error(message), kind_(std::move(kind)) {}

  /// An error with status 400, whose message starts with the parameter's name.
  template <typename... Parts>
  static ApiError in_parameter(const std::string& param, const Parts&... parts) {
    return {{.param = param}, concat("'", param, "': ", parts...)};
  }

  int status() const { return kind_.status; }

  /// The JSON text of the response. Bytes of the message that are not UTF-8 are replaced.
  std::string body() const {
    const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
    const Json error = {{"message", what()},
                        {"type", kind_.status < 500 ? "invalid_request_error" : "server_error"},
                        {"param", or_null(kind_.param)},
                        {"code", or_null(kind_.code)}};
    return Json{{"error", error}}.dump(-1, ' ', false, Json::error_handler_t::replace);
  }

 private:
  Kind kind_;
};

}  // namespace ebb::detail
