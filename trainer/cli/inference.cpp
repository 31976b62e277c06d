#include "trainer/cli/inference.h"

#include <ostream>

#include "core/arithmetic.h"
#include "core/log.h"
#include "data/batching.h"
#include "data/datasets/conversion.h"
#include "model/hub/located_model.h"
#include "model/long_rope.h"
#include "model/scalar_model.h"
#include "rollout/engine.h"
#include "trainer/inputs/job_numerics.h"

namespace ebb {
namespace {

const std::string kInputName = "standard input";

void report(const detail::Findings& findings) {
  for (const std::string& warning : findings.warnings()) log::warning(warning);
}

/// A model's files, and the sequences that it is to read.
class Session {
 public:
  explicit Session(const InferenceOptions& options)
      : device(open_device(options.device)),
        files(detail::LocatedModel::of(options.model, ModelFiles::kAll)),
        config(files.read_config()),
        tensor_options(at::device(device).dtype(
            detail::apply_inference_precision(options.precision, device, config, files.adapter))),
        tokenizer_pipeline_(options.tokenizer_pipeline) {}

  /// Loaded when first needed, so that ids can be scored without one.
  TextEncoder& encoder() {
    if (!encoder_) encoder_.emplace(files.load_encoder(tokenizer_pipeline_));
    return *encoder_;
  }

  /// Each must leave room for `new_tokens` more. Their lengths choose LongRoPE's factors.
  std::vector<Tokens> read_sequences(std::istream& in, int64_t new_tokens) {
    std::vector<Tokens> sequences;
    for_each_json_line(in, kInputName, [&](const Json& record, const std::string& origin) {
      findings_.start_record(origin);
      sequences.push_back(with_context(origin, [&] { return read_sequence(record, new_tokens); }));
    });
    report(findings_);
    if (sequences.empty()) return sequences;
    const auto [shortest, longest] = std::ranges::minmax_element(sequences, {}, &Tokens::size);
    detail::choose_long_rope_factors(config, std::ssize(*shortest),
                                     std::ssize(*longest) + new_tokens, files.folder.string());
    return sequences;
  }

  const at::Device device;
  const detail::LocatedModel files;
  ModelConfig config;
  const at::TensorOptions tensor_options;

 private:
  Tokens read_sequence(const Json& record, int64_t new_tokens) {
    require_input(record.contains("ids") || detail::is_request(record),
                  "expected 'ids', 'text' or 'messages'");
    // A classifier judges a finished answer, and does not go on with it.
    const Json ids =
        record.contains("ids")
            ? record["ids"]
            : Json(
                  detail::convert_request(record, !config.is_classifier, encoder(), findings_).ids);
    require_input(ids.is_array(), "'ids': expected a list, found ", ids.type_name());
    require_input(!ids.empty(), "there are no tokens");
    for (const Json& id : ids) {
      require_input(id.is_number_integer() && id >= 0 && id < config.vocab_size,
                    "expected ids from 0 to ", config.vocab_size - 1, ", got ", id);
    }
    // Rotary positions have no end.
    require_input(config.rotary || std::ssize(ids) + new_tokens <= config.max_positions, ids.size(),
                  " tokens", new_tokens > 0 ? concat(" and ", new_tokens, " new ones") : "",
                  " do not fit the model's ", config.max_positions, " positions");
    return ids.get<Tokens>();
  }

  TokenizerPipeline tokenizer_pipeline_;
  std::optional<TextEncoder> encoder_;
  detail::Findings findings_;
};

/// `tokenize` promises the ids of `transformers`, which adds a BOS even to a text that spells one.
void show_added_tokens(EncodedText& encoded, const Tokenizer& tokenizer,
                       detail::Findings& findings) {
  Tokens ids = tokenizer.encode(encoded.text, /*add_special_tokens=*/true);
  if (ids == encoded.ids) return;
  findings.note(
      "the text spells a special token that the tokenizer adds too, so the ids hold it twice", "",
      "Training, score and generate keep only one");
  encoded.ids = std::move(ids);
}

std::vector<std::vector<TokenSpan>> cut_batches(const std::vector<Tokens>& sequences,
                                                int64_t batch_tokens) {
  std::vector<int64_t> lengths(sequences.size());
  std::ranges::transform(sequences, lengths.begin(), &Tokens::size);
  std::vector<std::vector<TokenSpan>> batches;
  for (const Indices& members :
       cut_by_tokens(all_indices(std::ssize(lengths)), lengths, batch_tokens)) {
    batches.emplace_back(sequences.begin() + members.front(),
                         sequences.begin() + members.back() + 1);
  }
  return batches;
}

void write_logits(const ScalarModel& model, const std::vector<TokenSpan>& sequences,
                  std::ostream& out) {
  for (const Tensor& logits : model.classify(sequences).cpu().unbind()) {
    out << Json{{"logits", to_vector<float>(logits)}} << '\n';
  }
}

void write_logprobs(const LanguageModel& model, const std::vector<TokenSpan>& sequences,
                    std::ostream& out) {
  const PackedBatch batch = pack(sequences, model.device());
  // Each sequence's last entry scores the start of the next, and is left out.
  const Tensor all = model
                         .logprobs(model.hidden_states(batch), batch.tokens.roll(-1),
                                   {.vocab_size = model.config().vocab_size})
                         .logprob.cpu();
  const std::vector<int32_t>& offsets = batch.boundaries.offsets;
  for (size_t i = 0; i < sequences.size(); ++i) {
    out << Json{{"logprobs", to_vector<float>(all.slice(0, offsets[i], offsets[i + 1] - 1))}}
        << '\n';
  }
}

template <typename Head, typename Write>
void score_with(Session& session, int64_t batch_tokens, std::istream& in, std::ostream& out,
                Write write) {
  const std::vector<Tokens> sequences = session.read_sequences(in, 0);
  Head model(session.config, session.tensor_options);
  session.files.load_into(model);
  for (const std::vector<TokenSpan>& batch : cut_batches(sequences, batch_tokens)) {
    write(model, batch, out);
  }
}

}  // namespace

void tokenize_lines(const std::string& model, std::istream& in, std::ostream& out) {
  tokenize_lines(InferenceOptions{.model = model}, in, out);
}

void tokenize_lines(const InferenceOptions& options, std::istream& in, std::ostream& out) {
  TextEncoder encoder = detail::LocatedModel::of(options.model, ModelFiles::kDescription)
                            .load_encoder(options.tokenizer_pipeline);
  detail::Findings findings;
  for_each_json_line(in, kInputName, [&](const Json& record, const std::string& origin) {
    findings.start_record(origin);
    EncodedText encoded = with_context(origin, [&] {
      return detail::convert_request(record, /*continues=*/true, encoder, findings);
    });
    if (record.contains("text")) show_added_tokens(encoded, encoder.tokenizer(), findings);
    out << Json{{"text", encoded.text}, {"ids", encoded.ids}} << '\n';
  });
  report(findings);
}

void score_lines(const InferenceOptions& options, std::istream& in, std::ostream& out) {
  Session session(options);
  session.config.is_classifier
      ? score_with<ScalarModel>(session, options.batch_tokens, in, out, write_logits)
      : score_with<LanguageModel>(session, options.batch_tokens, in, out, write_logprobs);
}

void generate_lines(const InferenceOptions& options, const GenerateOptions& generation,
                    std::istream& in, std::ostream& out) {
  Session session(options);
  require_input(!session.config.is_classifier, options.model,
                " is a classifier, and cannot generate");
  const std::vector<Tokens> prompts = session.read_sequences(in, generation.max_new_tokens);
  if (prompts.empty()) return;
  const Tokenizer* tokenizer = Tokenizer::exists_in(session.files.tokenizer_folder())
                                   ? &session.encoder().tokenizer()
                                   : nullptr;
  if (tokenizer == nullptr) log::warning(options.model, " has no tokenizer, so 'text' is null");
  LanguageModel model(session.config, session.tensor_options);
  session.files.load_into(model);

  std::vector<Request> requests;
  requests.reserve(prompts.size());
  for (const Tokens& prompt : prompts) {
    requests.push_back({prompt,
                        generation.max_new_tokens,
                        {RandomKey{static_cast<uint64_t>(generation.seed)}.at(requests.size())}});
  }
  const RequestShape largest{std::ssize(*std::ranges::max_element(prompts, {}, &Tokens::size)), 1,
                             generation.max_new_tokens};
  const int64_t rows = std::min<int64_t>(generation.max_rows, std::ssize(prompts));
  const bool greedy = generation.temperature < detail::kLeastTemperature;
  // Greedy decoding takes any row, as transformers does. Sampling gives only ids that have a token.
  const int64_t rows_of_head = session.config.vocab_size;
  const SoftmaxRule softmax{.vocab_size = greedy || tokenizer == nullptr
                                              ? rows_of_head
                                              : std::min(rows_of_head, tokenizer->size()),
                            .temperature = greedy ? 1 : generation.temperature};
  CopyEngine copies(session.device);
  const KvCache cache(model,
                      detail::CacheSize{rows * largest.pages(1) + Scheduler::kScratchPages, rows,
                                        largest.prompt_tokens + largest.max_new_tokens},
                      copies);
  RolloutEngine engine(model, cache,
                       {.sampling = {softmax, greedy, generation.top_k, generation.top_p},
                        .stop_tokens = session.config.stop_tokens,
                        .max_rows = rows,
                        .max_sequence_tokens = largest.prompt_tokens + largest.max_new_tokens,
                        .prefill_tokens = options.batch_tokens});
  for (const std::vector<Response>& responses : engine.generate(requests)) {
    const Tokens& ids = responses[0].tokens;
    const Json text =
        tokenizer != nullptr ? Json(tokenizer->decode(ids, /*skip_special_tokens=*/true)) : Json();
    out << Json{{"text", text}, {"ids", ids}} << '\n';
  }
}

}  // namespace ebb
