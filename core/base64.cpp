#include "core/base64.h"

#include <openssl/evp.h>

#include <utility>

#include "core/error.h"

namespace ebb::detail {
namespace {

int checked_size(size_t bytes) {
  require(std::in_range<int>(2 * bytes), "Base64: ", bytes, " bytes are too many");
  return static_cast<int>(bytes);
}

}  // namespace

std::string to_base64(std::span<const uint8_t> bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<uint8_t*>(text.data()), bytes.data(),
                  checked_size(bytes.size()));
  return text;
}

std::vector<uint8_t> from_base64(std::string_view text) {
  std::vector<uint8_t> bytes(text.size());
  const int size = EVP_DecodeBlock(bytes.data(), reinterpret_cast<const uint8_t*>(text.data()),
                                   checked_size(text.size()));
  const int padding = text.ends_with("==") ? 2 : text.ends_with('=') ? 1 : 0;
  require(size >= padding, "the text is not Base64");
  bytes.resize(size - padding);
  return bytes;
}

}  // namespace ebb::detail
