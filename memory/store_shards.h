#pragma once

namespace ebb {

class Region;

namespace detail {

/// A record of how many ranks share the store of each offloadable buffer. FlatTensors keeps it, so
/// that any manager can be checked without its cooperation.
void note_store_shards(const Region& buffer, int ranks);
void forget_store_shards(const Region& buffer);

/// 1 for a buffer that no FlatTensors holds, and for null.
int store_shards(const Region* buffer);

}  // namespace detail
}  // namespace ebb
