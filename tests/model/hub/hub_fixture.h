#pragma once

#include <list>

#include "model/hub/hub.h"
#include "tests/model/hub/mock_server.h"
#include "tests/support/files.h"

namespace ebb::testing {

/// A hub that holds one model, owner/tiny, and an empty cache.
class HubFixture : public ::testing::Test {
 protected:
  HubFixture() {
    for (const char* name :
         {"HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DOWNLOAD_TIMEOUT",
          "HF_HUB_ETAG_TIMEOUT", "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HUGGINGFACE_HUB_CACHE",
          "HUGGING_FACE_HUB_TOKEN", "TRANSFORMERS_OFFLINE"}) {
      set(name, std::nullopt);
    }
    set("HF_ENDPOINT", server.url());
    set("HF_HOME", home.path());
    set("no_proxy", "127.0.0.1");
  }

  void set(const std::string& name, const std::optional<std::string>& value) {
    variables_.emplace_front(name, value);  // So that the last one set is the first restored.
  }
  ~HubFixture() override {
    while (!variables_.empty()) variables_.pop_front();
  }

  static fs::path locate(ModelFiles wanted = ModelFiles::kAll) {
    return locate_model("owner/tiny", wanted);
  }

  fs::path cached(const fs::path& path) const {
    return home.path() / "hub/models--owner--tiny" / path;
  }

  std::string etag(const std::string& file) const {
    return concat("e", std::hash<std::string>()(files.at(file)));
  }

  static bool downloads_weights(const HttpRequest& request) {
    return request.method == "GET" && request.path.ends_with("/model.safetensors");
  }

  /// The offset of each request for the weights since the server was last asked.
  std::vector<size_t> weight_offsets() {
    std::vector<size_t> offsets;
    for (const HttpRequest& request : server.take_requests()) {
      if (downloads_weights(request)) offsets.push_back(request.offset);
    }
    return offsets;
  }

  /// What a hub in good order replies.
  HttpReply serve(const HttpRequest& request) const {
    if (request.path == "/api/models/owner/tiny/revision/main") {
      std::vector<std::string> names;
      names.reserve(files.size());
      for (const auto& file : files) names.push_back(R"({"rfilename": ")" + file.first + "\"}");
      return {.body = concat(R"({"sha": ")", commit, R"(", "siblings": [)", join(names), "]}")};
    }
    const std::string name = fs::path(request.path).filename();
    if (request.path != concat("/owner/tiny/resolve/", commit, "/", name) ||
        !files.contains(name)) {
      return {.status = 404};
    }
    const std::string& bytes = files.at(name);
    HttpReply reply{.headers = {{"ETag", "W/\"" + etag(name) + "\""}},
                    .body = bytes.substr(request.offset)};
    if (request.offset > 0) {
      reply.status = 206;
      reply.headers["Content-Range"] =
          concat("bytes ", request.offset, "-", bytes.size() - 1, "/", bytes.size());
    }
    return reply;
  }

  std::string commit = std::string(40, 'a');
  std::map<std::string, std::string> files = {{"config.json", "{}"},
                                              {"tokenizer.json", "the tokenizer"},
                                              {"model.safetensors", "0123456789"},
                                              {"pytorch_model.bin", "not wanted"}};
  /// Lets a test spoil replies.
  std::function<void(const HttpRequest&, HttpReply&)> alter;
  TempDir home;
  MockServer server{[this](const HttpRequest& request) {
    HttpReply reply = serve(request);
    if (alter) alter(request, reply);
    return reply;
  }};

 private:
  std::list<ScopedVariable> variables_;
};

}  // namespace ebb::testing
