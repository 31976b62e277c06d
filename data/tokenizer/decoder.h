#pragma once

#include <functional>
#include <string>
#include <vector>

#include "data/tokenizer/setting.h"

namespace ebb::tokenization {

/// Turns tokens into pieces of valid UTF-8 that, put end to end, are the text.
using Decoder = std::function<std::vector<std::string>(std::vector<std::string> tokens)>;

Decoder byte_level_decoder();
Decoder llama_decoder(bool strip_first_space);
Decoder word_piece_decoder(const std::string& prefix, bool cleanup);

/// Reads "decoder" of tokenizer.json.
Decoder read_decoder(const Setting& setting);

/// Removes the spaces that WordPiece leaves before punctuation and English contractions.
std::string clean_up_spaces(std::string text);

}  // namespace ebb::tokenization
