#include "episodes/chat_endpoint.h"

#include <openssl/crypto.h>

#include <ctime>

#include "core/text.h"
#include "data/datasets/json_values.h"
#include "episodes/random_text.h"

namespace ebb::detail {
namespace {

/// How often a request that gets no tokens checks whether its client is still there.
constexpr std::chrono::milliseconds kClientCheck(250);

void require_method(const HttpExchange& exchange, const std::string& method) {
  if (exchange.method() == method) return;
  throw ApiError({.status = 405}, concat("this path takes only ", method));
}

/// One chat completion, from its prompt to its last byte. Its end frees its sequences.
class Completion {
 public:
  Completion(const ChatModel& model, const ChatRequest& request, PreparedChat prepared,
             HttpExchange& exchange)
      : request_(request),
        exchange_(exchange),
        generation_(std::make_shared<Generation>(std::move(prepared.generation))),
        on_end_(std::move(prepared.on_end)),
        header_({{"id", "chatcmpl-" + random_hex(16)},
                 {"object", request.stream ? "chat.completion.chunk" : "chat.completion"},
                 {"created", std::time(nullptr)},
                 {"model", model.name()}}) {
    for (int64_t i = 0; i < request.choices; ++i) {
      choices_.emplace_back(i, model, request, prepared.prompt_text);
    }
  }

  ~Completion() {
    generation_->cancel_all();
    if (on_end_) on_end_(nullptr);
  }
  Completion(const Completion&) = delete;
  Completion& operator=(const Completion&) = delete;

  void run(GenerationQueue& queue) {
    queue.push(generation_);
    while (!std::ranges::all_of(choices_, &ChatChoice::is_finished)) {
      exchange_.throw_if_client_is_gone();
      for (const SampleUpdate& update : generation_->take_updates(kClientCheck)) add(update);
    }
    if (request_.stream) {
      if (request_.include_usage) exchange_.send_event(message(Json::array(), usage()));
      exchange_.send_event("[DONE]");
    } else {
      Json entries = Json::array();
      for (const ChatChoice& choice : choices_) entries.push_back(choice.whole());
      exchange_.send_json(message(std::move(entries), usage()));
    }
  }

 private:
  void add(const SampleUpdate& update) {
    ChatChoice& choice = choices_[update.sample];
    if (choice.is_finished()) return;  // The engine has gone on past a stop string.
    choice.add(update);
    if (choice.is_finished()) generation_->cancel(update.sample);
    if (choice.is_finished() && on_end_) std::exchange(on_end_, nullptr)(&choice);
    if (request_.stream) exchange_.send_event(message(Json::array({choice.next_chunk()}), {}));
  }

  Json usage() const {
    const int64_t prompt = std::ssize(generation_->request().prompt);
    int64_t sampled = 0;
    for (const ChatChoice& choice : choices_) sampled += choice.token_count();
    return {{"prompt_tokens", prompt},
            {"completion_tokens", sampled},
            {"total_tokens", prompt + sampled}};
  }

  /// The text of the response, or of its next chunk.
  std::string message(Json choices, Json usage) {
    Json body = header_;
    body["choices"] = std::move(choices);
    body["usage"] = std::move(usage);
    if (std::exchange(is_first_message_, false) && request_.return_token_ids) {
      body["prompt_token_ids"] = generation_->request().prompt;
    }
    return body.dump();
  }

  const ChatRequest& request_;
  HttpExchange& exchange_;
  std::shared_ptr<Generation> generation_;
  std::function<void(const ChatChoice*)> on_end_;
  Json header_;
  std::vector<ChatChoice> choices_;
  bool is_first_message_ = true;
};

}  // namespace

ChatEndpoint::ChatEndpoint(const ChatModel& model, GenerationQueue& queue, FindSession find_session)
    : model_(model),
      queue_(queue),
      find_session_(std::move(find_session)),
      started_(std::time(nullptr)) {}

ChatEndpoint::ChatEndpoint(const ChatModel& model, GenerationQueue& queue, std::string api_key)
    : ChatEndpoint(model, queue,
                   [api_key = std::move(api_key),
                    session = std::make_shared<StatelessSession>(model)](std::string_view key) {
                     const bool matches =
                         key.size() == api_key.size() &&
                         CRYPTO_memcmp(key.data(), api_key.data(), key.size()) == 0;
                     return matches ? session : nullptr;
                   }) {}

void ChatEndpoint::handle(HttpExchange& exchange) const {
  const std::shared_ptr<ChatSession> session = session_of(exchange.authorization());
  const std::string path = exchange.path();
  if (path == "/v1/chat/completions") {
    require_method(exchange, "POST");
    complete_chat(exchange, *session);
  } else if (path == "/tokenize") {
    require_method(exchange, "POST");
    exchange.send_json(tokenize(exchange.read_body(), *session).dump());
  } else if (path == "/v1/models") {
    require_method(exchange, "GET");
    exchange.send_json(Json{{"object", "list"}, {"data", Json::array({describe_model()})}}.dump());
  } else {
    throw ApiError({.status = 404, .code = "unknown_url"},
                   concat("there is no path ", excerpt(path),
                          ". The server has /v1/chat/completions, /v1/models and /tokenize"));
  }
}

std::shared_ptr<ChatSession> ChatEndpoint::session_of(std::string_view authorization) const {
  constexpr std::string_view kScheme = "bearer ";
  if (lower_case(std::string(authorization.substr(0, kScheme.size()))) == kScheme) {
    if (auto session = find_session_(trimmed(authorization.substr(kScheme.size())))) return session;
  }
  throw ApiError({.status = 401, .code = "invalid_api_key"},
                 "the request needs the server's API key, or that of an episode that is running, "
                 "as 'Authorization: Bearer KEY'");
}

void ChatEndpoint::complete_chat(HttpExchange& exchange, ChatSession& session) const {
  ChatRequest request = parse_chat_request(exchange.read_body());
  session.check_model(request.model);
  if (request.parses_tool_calls && !model_.tool_call_format()) {
    throw ApiError::in_parameter("tools", "the model's chat template ", kWritesNoToolCalls);
  }
  Completion(model_, request, session.prepare(request), exchange).run(queue_);
}

Json ChatEndpoint::tokenize(std::string_view body, ChatSession& session) const {
  TokenizeRequest request = parse_tokenize_request(body);
  session.check_model(request.model);
  Tokens tokens;
  try {
    tokens = request.prompt ? model_.tokenizer().encode(*request.prompt, request.add_special_tokens)
                            : session.tokenize(std::move(request.conversation));
  } catch (const InputError& error) {
    throw ApiError::in_parameter("prompt", error.what());
  }
  return {{"count", tokens.size()},
          {"max_model_len", model_.max_sequence_tokens()},
          {"tokens", tokens}};
}

Json ChatEndpoint::describe_model() const {
  return {{"id", model_.name()},
          {"object", "model"},
          {"created", started_},
          {"owned_by", "ebb"},
          {"max_model_len", model_.max_sequence_tokens()}};
}

}  // namespace ebb::detail
