#include "kernels/boundaries.h"

#include <numeric>

#include "core/error.h"

namespace ebb {

Segments::Segments(const std::vector<int64_t>& lengths, at::Device device) : offsets{0} {
  for (const int64_t length : lengths) {
    offsets.push_back(static_cast<int32_t>(offsets.back() + length));
    longest = std::max(longest, length);
  }
  device_offsets = upload(offsets, device);
}

Boundaries::Boundaries(const std::vector<int64_t>& lengths, at::Device device,
                       const std::vector<int64_t>& prefixes)
    : Segments(lengths, device),
      prefixes(prefixes.empty() ? std::vector(lengths.size(), kNoPrefix) : prefixes) {
  if (std::ranges::count(prefixes, kNoPrefix) == std::ssize(prefixes)) return;
  std::vector<int64_t> tokens;
  std::vector<int64_t> context_lengths;
  for (int64_t segment = 0; segment < std::ssize(lengths); ++segment) {
    const int64_t prefix = prefixes.at(segment);
    require(prefix == kNoPrefix || (prefix < segment && prefixes.at(prefix) == kNoPrefix),
            "Boundaries: segment ", segment, " cannot continue segment ", prefix);
    const int64_t start = std::ssize(tokens);
    for (const int64_t part : {prefix, segment}) {
      if (part == kNoPrefix) continue;
      for (int64_t token = offsets[part]; token < offsets[part + 1]; ++token) {
        tokens.push_back(token);
      }
    }
    context_lengths.push_back(std::ssize(tokens) - start);
  }

  std::vector<int64_t> copy_offsets(offsets.back() + 1);
  for (const int64_t token : tokens) ++copy_offsets[token + 1];
  std::partial_sum(copy_offsets.begin(), copy_offsets.end(), copy_offsets.begin());
  std::vector<int64_t> copies(tokens.size());
  std::vector<int64_t> next = copy_offsets;
  for (int64_t row = 0; row < std::ssize(tokens); ++row) copies[next[tokens[row]]++] = row;
  contexts = Contexts{Segments(context_lengths, device), upload(tokens, device),
                      upload(copies, device), upload(copy_offsets, device)};
}

}  // namespace ebb
