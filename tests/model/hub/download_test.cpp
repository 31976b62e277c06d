#include <sys/resource.h>

#include <csignal>
#include <future>

#include "tests/model/hub/hub_fixture.h"

namespace ebb::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::Not;

// Of the weights, from sha256sum and from `git hash-object`.
const std::string kSha256 = "84d89877f0d4041efb6bf91a16f0248f2fd573e6af05c19f96bedb9f882f7882";
const std::string kGitId = "ad471007bd7f5983d273b9584e5629230150fd54";

class HubDownload : public HubFixture {
 protected:
  void alter_weights(const std::function<void(HttpReply&)>& change) {
    alter = [change](const HttpRequest& request, HttpReply& reply) {
      if (downloads_weights(request)) change(reply);
    };
  }

  void leave_incomplete(const std::string& bytes) {
    home.write(cached("blobs") / (etag("model.safetensors") + ".incomplete"), bytes);
  }

  void announce(const std::string& header, const std::string& value) {
    alter = [=](const HttpRequest& request, HttpReply& reply) {
      if (request.path.ends_with("/model.safetensors")) reply.headers[header] = '"' + value + '"';
    };
  }

  static std::string weights() { return read_file(locate() / "model.safetensors"); }
};

TEST_F(HubDownload, ResumesForAsLongAsItGainsGround) {
  alter_weights([](HttpReply& reply) { reply.cut_after = 2; });
  EXPECT_EQ(weights(), "0123456789");
  EXPECT_THAT(weight_offsets(), ElementsAre(0, 2, 4, 6, 8));
}

TEST_F(HubDownload, ResumesAnEarlierRun) {
  leave_incomplete("0123");
  EXPECT_EQ(weights(), "0123456789");
  EXPECT_THAT(weight_offsets(), ElementsAre(4));
}

TEST_F(HubDownload, StartsOverIfTheServerIgnoresTheRange) {
  leave_incomplete("0123");
  alter_weights([](HttpReply& reply) { reply = {.body = "0123456789"}; });
  EXPECT_EQ(weights(), "0123456789");
}

TEST_F(HubDownload, StartsOverIfTheLeftoverIsTooLong) {
  leave_incomplete("far more than ten bytes");
  EXPECT_EQ(weights(), "0123456789");
}

TEST_F(HubDownload, RetriesAfterAStall) {
  set("HF_HUB_DOWNLOAD_TIMEOUT", "1");
  int attempts = 0;
  alter_weights([&](HttpReply& reply) { reply.stall = ++attempts == 1; });
  EXPECT_EQ(weights(), "0123456789");
  EXPECT_THAT(weight_offsets(), ElementsAre(0, 0));
}

TEST_F(HubDownload, NeverKeepsAFileOfTheWrongSize) {
  alter_weights([](HttpReply& reply) { reply = {.body = "012"}; });
  EXPECT_REFUSED(locate(), Error, "received 3 of 10 bytes");
  EXPECT_THAT(weight_offsets(), ElementsAre(0, 3, 3, 3));
  alter_weights([](HttpReply& reply) { reply.body += "more"; });
  EXPECT_REFUSED(locate(), Error, "longer than the 10 bytes announced");
  EXPECT_FALSE(fs::exists(cached("blobs") / etag("model.safetensors")));
}

TEST_F(HubDownload, VerifiesWhatItResumedAndStartsOver) {
  for (const auto& [header, sum] : {std::pair{"X-Linked-ETag", kSha256}, {"ETag", kGitId}}) {
    fs::remove_all(cached(""));
    announce(header, sum);
    home.write(cached("blobs") / (sum + ".incomplete"), "XXXX");
    EXPECT_EQ(weights(), "0123456789");
    EXPECT_THAT(weight_offsets(), ElementsAre(4, 0));
  }
}

TEST_F(HubDownload, NeverKeepsAFileWithTheWrongChecksum) {
  announce("X-Linked-ETag", kSha256);
  files["model.safetensors"] = "0123456780";
  EXPECT_REFUSED(locate(), Error, "model.safetensors does not match the hub's checksum, twice");
  EXPECT_FALSE(fs::exists(cached("blobs") / kSha256));
  EXPECT_FALSE(fs::exists(cached("blobs") / (kSha256 + ".incomplete")));
  announce("ETag", kSha256);  // A storage server's own, which is no checksum.
  EXPECT_EQ(weights(), "0123456780");
}

TEST_F(HubDownload, SaysHowToGoOnAfterABreak) {
  alter_weights(
      [](HttpReply& reply) { reply = {.status = 503, .headers = {{"Retry-After", "86400"}}}; });
  EXPECT_REFUSED(locate(), Error, "HTTP status 503; check the connection, and run again to resume");
}

TEST_F(HubDownload, SaysHowToGoOnWhenItCannotWrite) {
  files["model.safetensors"] = std::string(4 << 20, 'x');
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{1 << 20, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const std::string message = [] {
    try {
      return locate().string();
    } catch (const std::exception& error) {
      return std::string(error.what());
    }
  }();
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_THAT(message, HasSubstr("File too large; make room for 4.00 MiB or set HF_HOME"));
  EXPECT_TRUE(weights() == files["model.safetensors"]);
  EXPECT_THAT(weight_offsets(), ElementsAre(0, 1 << 20));
}

TEST_F(HubDownload, HappensOnceForManyCallers) {
  std::vector<std::future<std::string>> callers(6);
  for (auto& caller : callers) caller = std::async(std::launch::async, weights);
  for (auto& caller : callers) EXPECT_EQ(caller.get(), "0123456789");
  EXPECT_THAT(weight_offsets(), ElementsAre(0));
}

TEST_F(HubDownload, SendsTheTokenToTheHubAlone) {
  set("HF_TOKEN", "made-up");
  MockServer storage([](const HttpRequest&) { return HttpReply{.body = "0123456789"}; });
  alter = [&](const HttpRequest& request, HttpReply& reply) {
    if (!request.path.ends_with("/model.safetensors")) return;
    reply = {.status = 302,
             .headers = {{"Location", storage.url() + "/large"},
                         {"X-Linked-ETag", "\"large\""},
                         {"X-Linked-Size", "10"}}};
  };
  locate();
  EXPECT_EQ(read_file(cached("blobs/large")), "0123456789");
  EXPECT_THAT(server.take_requests(), Each(Field(&HttpRequest::authorization, "Bearer made-up")));
  EXPECT_THAT(storage.take_requests(), ElementsAre(Field(&HttpRequest::authorization, "")));
}

TEST_F(HubDownload, KeepsTheTokenOutOfErrors) {
  set("HF_TOKEN", "made-up");
  alter = [](const HttpRequest& request, HttpReply& reply) {
    reply = {.status = 401,
             .headers = {{"X-Error-Message", request.authorization}},
             .body = request.authorization};
  };
  EXPECT_THAT([] { locate(); }, ::testing::ThrowsMessage<InputError>(Not(HasSubstr("made-up"))));
}

TEST_F(HubDownload, FollowsARenamedModel) {
  alter = [](const HttpRequest& request, HttpReply& reply) {
    std::string path = request.path;
    if (const size_t at = path.find("/old/"); at != std::string::npos) {
      reply = {.status = 307, .headers = {{"Location", path.replace(at, 5, "/owner/tiny/")}}};
    }
  };
  EXPECT_EQ(read_file(locate_model("old", ModelFiles::kAll) / "model.safetensors"), "0123456789");
}

TEST_F(HubDownload, RefusesRedirectsThatLeadNowhere) {
  std::string location = "model.safetensors";
  alter_weights(
      [&](HttpReply& reply) { reply = {.status = 302, .headers = {{"Location", location}}}; });
  EXPECT_REFUSED(locate(), Error, "redirects more than");
  location = "file://" + home.write("local", "0123456789").string();
  EXPECT_REFUSED(locate(), Error, "not HTTPS");
}

}  // namespace
}  // namespace ebb::testing
