#pragma once

#include <memory>
#include <stop_token>

#include "core/error.h"
#include "core/json.h"
#include "trainer/track/settings.h"

struct curl_slist;  // NOLINT(readability-identifier-naming): the name is libcurl's.

namespace ebb::detail {

/// The server's URL, from the job or else from MLFLOW_TRACKING_URI. One that is missing or unusable
/// is an InputError.
std::string mlflow_url(const MlflowSettings& settings);

/// A refusal by the server, with MLflow's `error_code` if it gave one.
class MlflowError : public Error {
 public:
  MlflowError(const std::string& message, std::string code)
      : Error(message), code_(std::move(code)) {}

  const std::string& code() const { return code_; }

 private:
  std::string code_;
};

/// Calls MLflow's REST API with the credentials in MLflow's environment variables. It does not
/// retry. A stop signal does not end its requests, because a stopped run still sets its status.
class MlflowClient {
 public:
  MlflowClient(const std::string& url, std::stop_token cancellation);

  /// The URL without a user and a password.
  const std::string& address() const { return address_; }

  /// An `endpoint` is a name such as "runs/create".
  Json get(const std::string& endpoint, const std::string& parameter, const std::string& value);
  Json post(const std::string& endpoint, const Json& request);

 private:
  void set_credentials(const std::string& url);
  Json perform(const std::string& endpoint, const std::string& query);

  std::string address_;
  std::stop_token cancellation_;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

}  // namespace ebb::detail
