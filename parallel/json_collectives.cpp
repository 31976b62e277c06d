#include "parallel/json_collectives.h"

namespace ebb::detail {

std::vector<Json> all_gather_json(const Group& group, Json own) {
  std::vector<Json> values(group.size());
  if (group.size() == 1) {
    values[0] = std::move(own);
    return values;
  }
  // The bytes travel in pieces, because on a GPU the plan has no room for all of them.
  constexpr int64_t kPieceBytes = int64_t{1} << 20;
  const std::vector<uint8_t> bytes = Json::to_cbor(own);
  const Tensor own_size = at::zeros({group.size()}, at::kLong);
  own_size[group.rank()] = std::ssize(bytes);
  const std::vector<int64_t> ends = to_vector<int64_t>(group.sum(own_size).cumsum(0));
  const Tensor all = at::zeros({ends.back()}, at::kByte);
  uint8_t* const start = all.data_ptr<uint8_t>();
  std::ranges::copy(bytes, start + ends[group.rank()] - std::ssize(bytes));
  for (const Tensor& piece : all.split(kPieceBytes)) piece.copy_(group.sum(piece));
  for (int rank = 0; rank < group.size(); ++rank) {
    values[rank] = Json::from_cbor(start + (rank > 0 ? ends[rank - 1] : 0), start + ends[rank]);
  }
  return values;
}

}  // namespace ebb::detail
