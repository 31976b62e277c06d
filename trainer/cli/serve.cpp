#include "trainer/cli/serve.h"

#include <ostream>

#include "core/log.h"
#include "core/secrets.h"
#include "core/stop_signal.h"
#include "core/text.h"
#include "data/datasets/assistant_turns.h"
#include "episodes/chat_endpoint.h"
#include "episodes/engine_loop.h"
#include "episodes/random_text.h"
#include "model/hub/located_model.h"
#include "model/long_rope.h"
#include "trainer/inputs/job_numerics.h"

namespace ebb::detail {
namespace {

constexpr int64_t kDefaultSequenceTokens = 8192;
/// A model with recurrent layers gets one state for this many tokens of the cache.
constexpr int64_t kCacheTokensForAState = 512;

std::string choose_api_key(const ServeOptions& options) {
  std::string key = options.api_key.value_or("ebb-" + random_hex(24));
  const auto is_visible = [](char letter) { return letter > ' ' && letter <= '~'; };
  require_input(!key.empty() && std::ranges::all_of(key, is_visible),
                "--api-key: expected ASCII letters, digits or punctuation");
  register_secret(key, "<API key>");
  return key;
}

int64_t sequence_tokens(const ServeOptions& options, const ModelConfig& config) {
  const int64_t tokens = options.max_sequence_tokens.value_or(
      std::min({config.max_positions, kDefaultSequenceTokens, options.cache_tokens}));
  // Rotary positions have no end.
  require_input(config.rotary || tokens <= config.max_positions, "--max-sequence-tokens is ",
                tokens, ", but the model has ", config.max_positions, " positions");
  require_input(tokens <= options.cache_tokens, "--max-sequence-tokens is ", tokens,
                ", so --cache-tokens must be at least that");
  return tokens;
}

/// A base model's config often lacks the token with which its chat template ends a turn.
Tokens stop_tokens(const ModelConfig& config, TextEncoder& encoder) {
  Tokens tokens = config.stop_tokens;
  if (const auto eos = encoder.tokenizer().eos_id()) tokens.push_back(*eos);
  std::ranges::copy(datasets::turn_end_tokens(Json::object(), encoder), std::back_inserter(tokens));
  return tokens;
}

TextEncoder load_encoder(const LocatedModel& files, const InferenceOptions& inference,
                         const ServeOptions& options) {
  TextEncoder encoder = files.load_encoder(inference.tokenizer_pipeline);
  require_input(options.chat_template || ChatTemplate::exists_in(files.template_folder()),
                inference.model, " has no chat template. Name a Jinja file with --chat-template");
  if (options.chat_template) encoder.use_chat_template(read_chat_template(*options.chat_template));
  return encoder;
}

}  // namespace

void serve(const InferenceOptions& inference, const ServeOptions& options, std::ostream& out) {
  StopSignal::manage_process();
  const std::string api_key = choose_api_key(options);
  require_input(find_invalid_utf8(inference.model) == std::string::npos,
                "--model: the name is not UTF-8, so no request could spell it");
  // The server's threads use these three, so they are declared before it and outlive it.
  GenerationQueue queue;
  std::optional<ChatModel> chat;
  std::optional<ChatEndpoint> endpoint;
  std::optional<HttpServer> server(options.http);

  const at::Device device = open_device(inference.device);
  const LocatedModel files = LocatedModel::of(inference.model, ModelFiles::kAll);
  ModelConfig config = files.read_config();
  const at::ScalarType dtype =
      apply_inference_precision(inference.precision, device, config, files.adapter);
  require_input(!config.is_classifier, inference.model, " is a classifier, and cannot generate");
  TextEncoder encoder = load_encoder(files, inference, options);
  const int64_t token_count = std::min(config.vocab_size, encoder.tokenizer().size());
  const RolloutOptions rollout{.sampling = {{token_count}},
                               .stop_tokens = stop_tokens(config, encoder),
                               .max_rows = options.max_rows,
                               .max_sequence_tokens = sequence_tokens(options, config),
                               .prefill_tokens = inference.batch_tokens};
  choose_long_rope_factors(config, 1, rollout.max_sequence_tokens, inference.model);
  chat.emplace(inference.model, std::move(encoder), rollout.max_sequence_tokens, config.vocab_size);
  endpoint.emplace(*chat, queue, api_key);

  LanguageModel model(config, at::device(device).dtype(dtype));
  files.load_into(model);
  CopyEngine copies(device);
  // Sliding layers keep whole sequences here, so that requests can share any prefix.
  const KvCache cache(
      model,
      detail::CacheSize{
          .pages = divide_up(options.cache_tokens, cuda::kPageTokens) + Scheduler::kScratchPages,
          .sequences =
              std::min(rollout.max_rows, divide_up(options.cache_tokens, kCacheTokensForAState))},
      copies);
  RolloutEngine engine(model, cache, rollout);

  const StopSignal stop_signal;
  Json address = {{"base_url", server->url() + "/v1"}, {"model", inference.model}};
  if (!options.api_key) address["api_key"] = api_key;
  require((out << address << '\n').flush().good(), "cannot write to standard output");
  log::info("serving on ", device_name(device), " in ",
            config.numerics.fp8_matmuls ? "fp8" : precision_name(dtype),
            ", with sequences of up to ", rollout.max_sequence_tokens, " tokens");
  server->start([&](HttpExchange& exchange) { endpoint->handle(exchange); });
  try {
    EngineLoop(engine, queue, token_count, config.vocab_size).serve([] {
      return !StopSignal::asked();
    });
  } catch (...) {
    // A failure ends the process without unwinding the stack, so the clients are answered first.
    server.reset();
    throw;
  }
  log::info("stopped by ", StopSignal::name(StopSignal::pending()));
}

}  // namespace ebb::detail
