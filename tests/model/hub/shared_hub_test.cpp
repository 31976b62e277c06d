// What changes when a hub has a history and other users, and a cache has other machines.
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include "model/hub/cache.h"
#include "model/hub/failures.h"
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

TEST_F(SharedHub, ARevisionIsFetchedAndThenKnownOffline) {
  alter = [this](const HttpRequest& request, HttpReply& reply) {
    if (!request.path.ends_with("/revision/refs%2Fpr%2F1")) return;
    reply = serve({.path = "/api/models/owner/tiny/revision/main"});
  };
  const fs::path folder = locate_at("refs/pr/1");
  EXPECT_EQ(folder, cached("snapshots") / commit);
  EXPECT_EQ(read_file(cached("refs/refs/pr/1")), commit);
  EXPECT_FALSE(fs::exists(cached("refs/main")));
  set("HF_HUB_OFFLINE", "1");
  EXPECT_EQ(locate_at("refs/pr/1"), folder);
  EXPECT_REFUSED(locate_at("v2"), InputError, "cached at revision v2");
}

TEST_F(SharedHub, ACachedCommitNeedsNoRequestAfterMainHasMoved) {
  const fs::path first = locate();
  commit = std::string(40, 'b');
  files["config.json"] = "new";
  EXPECT_NE(locate(), first);
  server.take_requests();
  EXPECT_EQ(locate_at(std::string(40, 'a')), first);
  EXPECT_THAT(server.take_requests(), IsEmpty());
}

TEST_F(SharedHub, ARevisionThatIsGoneIsRefusedEvenIfItIsCached) {
  locate();
  alter = [](const HttpRequest&, HttpReply& reply) {
    reply = {.status = 404, .headers = {{"X-Error-Code", "RevisionNotFound"}}};
  };
  EXPECT_REFUSED(locate(), InputError, "has no revision 'main'");
}

TEST_F(SharedHub, ARefusalOrARateLimitLeavesACachedModelUsable) {
  const fs::path folder = locate();
  for (const int status : {401, 403, 404, 429}) {
    alter = [=](const HttpRequest&, HttpReply& reply) { reply = {.status = status}; };
    server.take_requests();
    ::testing::internal::CaptureStderr();
    EXPECT_EQ(locate(), folder);
    EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("using the cached copy"));
    EXPECT_THAT(server.take_requests(), SizeIs(1));
  }
  // A gated model lists its files to anyone. Python fetches no vocab.json beside a tokenizer.json.
  files["vocab.json"] = "{}";
  alter = [](const HttpRequest& request, HttpReply& reply) {
    if (request.method == "HEAD")
      reply = {.status = 401, .headers = {{"X-Error-Code", "GatedRepo"}}};
  };
  EXPECT_EQ(locate(), folder);
  fs::remove(folder / "model.safetensors");
  EXPECT_REFUSED(locate(), InputError, "is gated");
}

TEST_F(SharedHub, ARateLimitIsWaitedOut) {
  const auto end_of_limit = std::chrono::steady_clock::now() + 3s;
  alter = [=](const HttpRequest&, HttpReply& reply) {
    if (std::chrono::steady_clock::now() >= end_of_limit) return;
    reply = {.status = 429, .headers = {{"RateLimit", R"("api";r=0;t=2)"}}};
  };
  EXPECT_EQ(read_file(locate() / "model.safetensors"), "0123456789");
}

TEST(HubRetries, PauseAsInHuggingfaceHub) {
  const auto pauses = [](const hub::Reply& reply) {
    std::vector<int64_t> seconds;
    while (const auto pause =
               detail::pause_after(detail::HubBusyError(reply), seconds.size() + 1)) {
      seconds.push_back(*pause / 1s);
    }
    return seconds;
  };
  EXPECT_THAT(pauses({429}), ElementsAre(1, 2, 4, 8, 8));
  EXPECT_THAT(pauses({503, {{"retry-after", "120"}}}), ElementsAre(121, 121, 121, 121, 121));
  EXPECT_EQ(pauses({429, {{"ratelimit", R"("api"; r=0; t=55)"}, {"retry-after", "3"}}})[0], 56);
  EXPECT_EQ(pauses({429, {{"ratelimit", R"("api";r=10;t=55)"}}})[0], 1);
  EXPECT_EQ(pauses({429, {{"retry-after", "Wed, 21 Oct 2015 07:28:00 GMT"}}})[0], 1);
  EXPECT_THAT(pauses({429, {{"retry-after", "86400"}}}), IsEmpty());
}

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

TEST_F(SharedHub, ASilentHubCostsACachedModelOnlyTheMetadataTimeout) {
  const fs::path folder = locate();
  set("HF_HUB_ETAG_TIMEOUT", "1");
  set("HF_HUB_DOWNLOAD_TIMEOUT", "100000");
  alter = [](const HttpRequest&, HttpReply& reply) { reply.stall = true; };
  EXPECT_EQ(locate(), folder);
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
