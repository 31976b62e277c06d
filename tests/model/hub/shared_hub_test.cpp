// What changes when a hub has a history and other users, and a cache has other machines.
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include "model/hub/cache.h"
#include "model/hub/settings.h"
#include "tests/model/hub/hub_fixture.h"

namespace ebb::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

class SharedHub : public HubFixture {
 protected:
  static fs::path locate_at(const std::string& revision) {
    return locate_model("owner/tiny", ModelFiles::kAll, revision);
  }

  std::vector<fs::path> blobs() const {
    return {fs::directory_iterator(cached("blobs")), fs::directory_iterator()};
  }
};

TEST_F(SharedHub, TwoDownloadsWithoutALockDoNotMix) {
  const hub::ModelCache cache(home.path() / "hub", "owner/tiny");
  const auto append = [](const fs::path& file, const char* bytes) {
    std::ofstream(file, std::ios::app) << bytes;
  };
  cache.add(commit, "weights", "etag", [&](const fs::path& first) {
    append(first, "01234");
    fs::remove_all(home.path() / "hub/.locks");  // The next lock is then granted at once.
    cache.add(commit, "weights", "etag",
              [&](const fs::path& second) { append(second, "0123456789"); });
    append(first, "56789");
  });
  EXPECT_EQ(read_file(cache.snapshot(commit) / "weights"), "0123456789");
  EXPECT_THAT(blobs(), ElementsAre(cached("blobs/etag")));
}

TEST_F(SharedHub, ADownloadThatWasKilledIsResumed) {
  const hub::ModelCache cache(home.path() / "hub", "owner/tiny");
  const pid_t child = fork();
  if (child == 0) {
    cache.add(commit, "model.safetensors", etag("model.safetensors"), [](const fs::path& file) {
      std::ofstream(file) << "0123";
      _exit(0);
    });
  }
  ASSERT_EQ(waitpid(child, nullptr, 0), child);
  EXPECT_EQ(read_file(locate() / "model.safetensors"), "0123456789");
  EXPECT_THAT(weight_offsets(), ElementsAre(4));
  EXPECT_THAT(blobs(), SizeIs(3));
}

TEST_F(SharedHub, OlderVariablesCountWhereTheCurrentOnesAreNotSet) {
  const auto settings = hub::Settings::from_environment;
  set("TRANSFORMERS_OFFLINE", "1");
  set("HUGGING_FACE_HUB_TOKEN", "older");
  set("HUGGINGFACE_HUB_CACHE", "/older");
  EXPECT_TRUE(settings().offline);
  EXPECT_EQ(settings().token, "older");
  EXPECT_EQ(settings().cache, "/older");
  set("HF_HUB_OFFLINE", "0");
  set("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
  EXPECT_FALSE(settings().offline);
  EXPECT_EQ(settings().token, "");
}

}  // namespace
}  // namespace ebb::testing
