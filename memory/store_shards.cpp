#include "memory/store_shards.h"

#include <map>
#include <mutex>

namespace ebb::detail {
namespace {

struct Record {
  std::mutex mutex;
  std::map<const Region*, int> ranks;
};

Record& record() {
  static Record instance;
  return instance;
}

}  // namespace

void note_store_shards(const Region& buffer, int ranks) {
  const std::scoped_lock lock(record().mutex);
  record().ranks[&buffer] = ranks;
}

void forget_store_shards(const Region& buffer) {
  const std::scoped_lock lock(record().mutex);
  record().ranks.erase(&buffer);
}

int store_shards(const Region* buffer) {
  const std::scoped_lock lock(record().mutex);
  const auto found = record().ranks.find(buffer);
  return found == record().ranks.end() ? 1 : found->second;
}

}  // namespace ebb::detail
