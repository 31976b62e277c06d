#include "data/packing.h"

#include "core/error.h"

namespace ebb {

PackedBatch pack(const std::vector<TokenSpan>& sequences, at::Device device,
                 const std::vector<int64_t>& prefixes) {
  std::vector<int64_t> tokens;
  std::vector<int64_t> positions;
  std::vector<int64_t> lengths;
  for (const TokenSpan sequence : sequences) {
    require(!sequence.empty(), "pack: sequence ", lengths.size(), " has no tokens");
    const int64_t prefix = prefixes.empty() ? kNoPrefix : prefixes.at(lengths.size());
    const int64_t first = prefix == kNoPrefix ? 0 : lengths.at(prefix);
    lengths.push_back(std::ssize(sequence));
    tokens.insert(tokens.end(), sequence.begin(), sequence.end());
    for (int64_t position = 0; position < lengths.back(); ++position) {
      positions.push_back(first + position);
    }
  }
  return {upload(tokens, device), upload(positions, device), Boundaries(lengths, device, prefixes)};
}

}  // namespace ebb
