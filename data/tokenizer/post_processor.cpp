#include "data/tokenizer/post_processor.h"

#include <utility>

#include "data/tokenizer/vocabulary.h"

namespace ebb::tokenization {
namespace {

TokenId read_id(const Setting& id) { return static_cast<TokenId>(id.count(kHighestId)); }

Frame read_template(const Setting& setting) {
  Frame frame;
  int texts = 0;
  setting["single"].for_each_item([&](const Setting& item) {
    if (item.has("Sequence")) {
      const Setting name = item["Sequence"]["id"];
      if (name.string() != "A") name.refuse_as_unsupported("A");
      ++texts;
      return;
    }
    const Setting token = setting["special_tokens"][item["SpecialToken"]["id"].string()];
    Tokens& side = texts == 0 ? frame.before : frame.after;
    for (const TokenId id : token["ids"].read_items(read_id)) side.push_back(id);
  });
  if (texts != 1) setting["single"].refuse("expected the text once, found it ", texts, " times");
  return frame;
}

Frame read_sequence(const Setting& processors) {
  Frame frame;
  for (Frame& step : processors.read_items(read_post_processor)) {
    if (step.size() == 0) continue;
    if (frame.size() > 0) processors.refuse("two processors that add tokens are not supported");
    frame = std::move(step);
  }
  return frame;
}

}  // namespace

Frame read_post_processor(const Setting& setting) {
  if (setting.is_null()) return {};
  const std::string type = setting["type"].string();
  if (type == "ByteLevel") return {};
  if (type == "TemplateProcessing") return read_template(setting);
  if (type == "BertProcessing" || type == "RobertaProcessing") {
    return {.before = {read_id(setting["cls"][1])}, .after = {read_id(setting["sep"][1])}};
  }
  if (type == "Sequence") return read_sequence(setting["processors"]);
  setting["type"].refuse_as_unsupported(
      "ByteLevel, TemplateProcessing, BertProcessing, RobertaProcessing and Sequence");
}

}  // namespace ebb::tokenization
