#include "core/host_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <limits>
#include <optional>
#include <vector>

#include "core/error.h"
#include "core/text.h"

namespace ebb {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

/// The number after the word `label`, or the file's first word if there is no label.
std::optional<int64_t> read_number(const fs::path& path, const std::string& label = "") {
  std::ifstream file(path);
  for (std::string word; !label.empty() && file >> word && word != label;) {
  }
  int64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

/// The least room in `group` and the groups above it. Page cache counts as room, except for shared
/// memory and tmpfs files, which the kernel cannot drop.
int64_t room_in_group(const fs::path& mount, fs::path group,
                      const std::vector<std::string>& limit_files,
                      const std::vector<std::string>& used_labels) {
  int64_t room = kUnlimited;
  for (;; group = group.parent_path()) {
    int64_t used = 0;
    for (const std::string& label : used_labels) {
      used += read_number(mount / group / "memory.stat", label).value_or(0);
    }
    for (const std::string& file : limit_files) {
      if (const auto limit = read_number(mount / group / file)) {
        room = std::min(room, *limit - used);
      }
    }
    if (group.empty()) return room;
  }
}

}  // namespace

int64_t host_page_bytes() { return sysconf(_SC_PAGESIZE); }

void* map_host_memory(int64_t bytes, int protection) {
  void* start = mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    throw Error("cannot get ", format_bytes(bytes), " of host memory: ", std::strerror(errno));
  }
  madvise(start, bytes, MADV_HUGEPAGE);
  return start;
}

int64_t available_host_bytes(const fs::path& root) {
  const auto kibibytes = read_number(root / "proc/meminfo", "MemAvailable:");
  int64_t room = kibibytes ? *kibibytes * 1024 : kUnlimited;
  const fs::path mount = root / "sys/fs/cgroup";
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const fs::path group = fs::path(line.substr(line.rfind(':') + 1)).relative_path();
    if (line.starts_with("0::")) {
      // Above memory.high the kernel throttles the group, and pinned memory never leaves it again.
      room = std::min(
          room, room_in_group(mount, group, {"memory.max", "memory.high"}, {"anon", "shmem"}));
    } else if (line.find(":memory:") != std::string::npos) {
      room = std::min(room, room_in_group(mount / "memory", group, {"memory.limit_in_bytes"},
                                          {"total_rss", "total_shmem"}));
    }
  }
  return std::max<int64_t>(room, 0);
}

}  // namespace ebb
