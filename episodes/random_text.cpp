#include "episodes/random_text.h"

#include <openssl/rand.h>

#include <vector>

#include "core/error.h"

namespace ebb::detail {

std::string random_hex(int bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::vector<unsigned char> random(bytes);
  require(RAND_bytes(random.data(), bytes) == 1, "the system gives no random numbers");
  std::string text;
  for (const unsigned char byte : random) text += {kDigits[byte / 16], kDigits[byte % 16]};
  return text;
}

}  // namespace ebb::detail
