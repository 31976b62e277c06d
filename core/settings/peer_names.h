#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

/// What verl, OpenRLHF and TRL call Ebb's settings. Both `ebb import` and the message for an
/// unknown key read this table.
namespace ebb::detail {

/// Each peer's column has names with spaces between them: the current one first, and then those of
/// its other trainers and of earlier releases. OpenRLHF's flags stand without their dashes.
struct PeerNames {
  std::string_view key;
  std::string_view verl;
  std::string_view openrlhf;
  std::string_view trl;
};

struct Peer {
  std::string_view name;
  std::string_view PeerNames::* column;
};

inline constexpr Peer kVerl{"verl", &PeerNames::verl};
inline constexpr Peer kOpenRlhf{"OpenRLHF", &PeerNames::openrlhf};
inline constexpr Peer kTrl{"TRL", &PeerNames::trl};

std::span<const PeerNames> peer_names();

/// The parts of `text` between separators, without the empty ones.
std::vector<std::string> split_names(std::string_view text, char separator = ' ');

}  // namespace ebb::detail
