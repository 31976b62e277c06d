#include "core/host_memory.h"

#include "tests/support/files.h"

namespace ebb::testing {
namespace {

TEST(HostMemory, CountsSharedMemoryAndMemoryHigh) {
  const TempDir root;
  root.write("proc/self/cgroup", "0::/jobs/one\n");
  root.write("sys/fs/cgroup/jobs/memory.max", "9000\n");
  root.write("sys/fs/cgroup/jobs/memory.high", "max\n");
  root.write("sys/fs/cgroup/jobs/memory.stat", "anon 1000\nfile 3000\nshmem 500\nshmem_thp 0\n");
  EXPECT_EQ(available_host_bytes(root.path()), 7500);
  root.write("sys/fs/cgroup/jobs/one/memory.max", "max\n");
  root.write("sys/fs/cgroup/jobs/one/memory.high", "4000\n");
  root.write("sys/fs/cgroup/jobs/one/memory.stat", "anon 700\nfile 2000\nshmem 200\n");
  EXPECT_EQ(available_host_bytes(root.path()), 3100);
}

TEST(HostMemory, CountsSharedMemoryUnderCgroupV1) {
  const TempDir root;
  root.write("proc/self/cgroup", "4:memory:/job\n");
  root.write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "9000\n");
  root.write("sys/fs/cgroup/memory/job/memory.stat",
             "rss 1\nshmem 2\ntotal_cache 3000\ntotal_rss 1000\ntotal_shmem 500\n");
  EXPECT_EQ(available_host_bytes(root.path()), 7500);
}

}  // namespace
}  // namespace ebb::testing
