#pragma once

#include <string>

namespace ebb::detail {

/// This many bytes from a cryptographic generator, in hexadecimal. It serves for keys and ids.
std::string random_hex(int bytes);

}  // namespace ebb::detail
