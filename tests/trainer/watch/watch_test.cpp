#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/crc32c.h"
#include "tests/support/files.h"
#include "trainer/watch/event_file.h"
#include "trainer/watch/report_page.h"

namespace ebb::testing {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

// The examples of RFC 3720, appendix B.4, and the usual check value.
TEST(Crc32c, GivesThePublishedValuesWholeAndInPieces) {
  std::string rising(32, 0);
  std::iota(rising.begin(), rising.end(), 0);
  const std::vector<std::pair<std::string, uint32_t>> examples = {
      {"", 0},
      {"123456789", 0xE3069283},
      {std::string(32, 0), 0x8A9136AA},
      {std::string(32, '\xFF'), 0x62A8AB43},
      {rising, 0x46DD794E},
      {{rising.rbegin(), rising.rend()}, 0x113FDB5C}};
  for (const auto checksum : {crc32c, crc32c_by_table}) {
    for (const auto& [text, expected] : examples) {
      const std::string_view bytes = text;
      for (size_t cut = 0; cut <= bytes.size(); ++cut) {
        EXPECT_EQ(checksum(bytes.substr(cut), checksum(bytes.substr(0, cut), 0)), expected) << cut;
      }
    }
  }
}

std::vector<fs::path> sorted_files(const fs::path& folder) {
  std::vector<fs::path> files(fs::directory_iterator(folder), {});
  std::ranges::sort(files);
  return files;
}

/// Checks the framing, and returns each event from after its wall time.
std::vector<std::string> read_events(const fs::path& file) {
  std::string rest = read_file(file);
  const auto take_checked = [&](size_t size) {
    std::string bytes = rest.substr(0, size);
    uint32_t masked = 0;
    rest.copy(reinterpret_cast<char*>(&masked), sizeof masked, size);
    masked -= 0xA282EAD8;
    EXPECT_EQ(masked << 15 | masked >> 17, crc32c(bytes));
    rest.erase(0, size + sizeof masked);
    return bytes;
  };
  std::vector<std::string> events;
  while (!rest.empty()) {
    uint64_t size = 0;
    std::memcpy(&size, take_checked(sizeof size).data(), sizeof size);
    events.push_back(take_checked(size).substr(1 + sizeof(double)));
  }
  return events;
}

TEST(EventFile, FramesAVersionAStartAndTheFiniteNumbers) {
  const TempDir folder;
  EventFile(folder.path(), 7)
      .add_scalars(300, {{"step", 300}, {"kl", 1.5}, {"a", nullptr}, {"b", NAN}, {"n", 2}});
  // The bytes are those of TensorBoard's Event class, which also leaves out a step of 0.
  EXPECT_THAT(read_events(sorted_files(folder.path()).at(0)),
              ElementsAre(EndsWith("\x1A\rbrain.Event:2"), "\x10\x07:\x02\x08\x01",
                          "\x10\xAC\x02*\x15\n\t\n\x02kl\x15\0\0\xC0?\n\x08\n\x01n\x15\0\0\0@"s));
}

TEST(EventFile, ComesAfterEarlierFilesWhateverTheClockSays) {
  const TempDir folder;
  folder.write("events.out.tfevents.9000000000.ebb", "");
  const EventFile first(folder.path(), 1);
  const EventFile second(folder.path(), 2);
  const std::vector<fs::path> files = sorted_files(folder.path());
  ASSERT_EQ(files.size(), 3);
  EXPECT_THAT(read_events(files[1]).back(), StartsWith("\x10\x01"));
  EXPECT_THAT(read_events(files[2]).back(), StartsWith("\x10\x02"));
}

TEST(EventFile, NamesTheCauseOfAFailedWrite) {
  const TempDir folder;
  EXPECT_REFUSED(EventFile(folder.write("file", "") / "events", 1), Error, "Not a directory");

  EventFile events(folder.path() / "events", 1);
  const fs::path file = sorted_files(folder.path() / "events").at(0);
  fs::remove(file);
  fs::create_symlink("/dev/full", file);
  EXPECT_REFUSED(events.add_scalars(1, {{"kl", 1}}), Error, "No space left on device");
}

class Report : public ::testing::Test {
 protected:
  fs::path write_run(const fs::path& name, const std::string& metrics,
                     const std::string& samples = "", const std::string& job = "seed: 1") {
    folder_.write(name / "job.yaml", job);
    folder_.write(name / "metrics.jsonl", metrics);
    if (!samples.empty()) folder_.write(name / "samples.jsonl", samples);
    return folder_.path() / name;
  }

  /// The element that holds the data ends, for a browser too, at the first closing tag.
  static Json data_of(const std::string& page) {
    const std::string start = R"(id="runs">)";
    const size_t begin = page.find(start) + start.size();
    return Json::parse(page.substr(begin, page.find("</", begin) - begin));
  }

  static std::vector<std::string> names_in(const std::vector<fs::path>& places) {
    std::vector<std::string> names;
    for (const Json& run : data_of(report_page(places))) names.push_back(run["name"]);
    return names;
  }

  /// A run whose `loss` and samples' `response` are `mark` at each of its steps. If it has a
  /// `parent`, it continues that after the step before `first`.
  fs::path write_steps(const fs::path& name, int first, int last, int mark,
                       const fs::path& parent = "") {
    std::string lines;
    for (int step = first; step <= last; ++step) {
      lines += Json{{"step", step}, {"loss", mark}, {"response", concat(mark)}}.dump() + "\n";
    }
    if (!parent.empty()) {
      const Json fork = {{"run", parent},
                         {"checkpoint", parent / "checkpoints/step"},
                         {"step", first - 1},
                         {"changes", {{"seed", {{"from", "1"}, {"to", "2"}}}}}};
      folder_.write(name / "parent.json", fork.dump());
    }
    return write_run(name, lines, lines, "output_dir: " + (folder_.path() / name).string());
  }

  /// The folder in which the report finds the run's parent, or "gone".
  static std::string parent_of(const std::vector<fs::path>& places) {
    return data_of(report_page(places)).at(0)["forks"].at(0).value("folder", "gone");
  }

  TempDir folder_;
};

TEST_F(Report, HoldsSettingsCurvesAndSamples) {
  const fs::path run = write_run("run",
                                 "{\"step\":1,\"kl\":0.5}\n\n"
                                 "{\"kl\": null, \"step\": 2, \"val/loss\": 3}\r\n"
                                 "{\"step\":3,\"kl\":0.25}",
                                 R"({"step":2,"prompt":"p","response":"r","reward":1,)"
                                 R"("label":42,"rewards":{"a":1},"prompt_ids":[5]})",
                                 "rewards: [{weight: 2}]\ndata: {train: null}");
  EXPECT_EQ(data_of(report_page({run})), Json::parse(R"([{
    "name": "run", "status": "unfinished",
    "settings": {"rewards.0.weight": "2"},
    "metrics": {"steps": 3, "last_step": 3, "curves": {
      "kl": {"first": 0.5, "last": 0.25, "total": 0.75, "count": 3, "nulls": 1,
             "lowest": [3, 0.25], "highest": [1, 0.5], "points": [[1, 0.5], [2, null], [3, 0.25]]},
      "val/loss": {"first": 3, "last": 3, "total": 3, "count": 1, "nulls": 0,
                   "lowest": [2, 3], "highest": [2, 3], "points": [[2, 3]]}}},
    "samples": {"logged_steps": 1, "steps": [{"step": 2, "logged": 1, "samples": [
      {"reward": 1, "rewards": {"a": 1}, "prompt": "p", "response": "r", "label": "42"}]}]},
    "validation_samples": {"logged_steps": 0, "steps": []}, "best": null, "forks": []}])"));
}

TEST_F(Report, ShowsAnEpisodeTurnByTurn) {
  Json line = Json::parse(R"({"step": 1, "prompt": "p", "response": "r", "finish_reason": "error",
    "error": "gone", "prompt_messages": 1, "messages": [{"role": "user", "content": "2 + 3?"},
      {"role": "assistant", "content": "Wait.",
       "tool_calls": [{"function": {"name": "add", "arguments": {"a": 2}}}]},
      {"role": "tool", "content": {"sum": 5}}, {"role": "assistant", "content": null}]})");
  const auto shown = [&] {
    const fs::path run = write_run("run", "{\"step\":1}\n", line.dump() + "\n");
    return data_of(report_page({run}))[0]["samples"]["steps"][0]["samples"][0];
  };
  EXPECT_EQ(shown()["turns"], Json::parse(R"json([
    {"role": "assistant", "text": "Wait.\n→ add({\"a\":2})"},
    {"role": "tool", "text": "{\"sum\":5}"}, {"role": "assistant", "text": ""}])json"));
  EXPECT_EQ(shown()["error"], "gone");

  for (int i = 1; i <= 100; ++i) line["messages"].push_back({{"role", "user"}, {"content", i}});
  const Json turns = shown()["turns"];
  ASSERT_EQ(turns.size(), 25);
  EXPECT_EQ(turns[12]["text"], "[… 79 messages left out …]");
  EXPECT_EQ(turns[24]["text"], "100");
}

TEST_F(Report, KeepsMarkupAsText) {
  const std::string markup =
      "</script><script>alert(1)</script><!--<img onerror=x>{{runs}}{{about}}";
  const std::string line = Json{{"step", 1}, {markup, 1}, {"response", markup}}.dump();
  const std::string page = report_page({write_run("<img \xFF>", line, line, line)});
  EXPECT_THAT(page, Not(HasSubstr("<img")));
  const Json run = data_of(page).at(0);
  EXPECT_EQ(run["name"], "<img \uFFFD>");
  EXPECT_EQ(run["settings"]["response"], markup);
  EXPECT_TRUE(run["metrics"]["curves"].contains(markup));
  EXPECT_EQ(run["samples"]["steps"][0]["samples"][0]["response"], markup);
}

TEST_F(Report, TakesRunsThatAreEmptyOrBeingWrittenOrNamesakes) {
  const std::string cut = "{\"step\":1,\"kl\":1}\n{\"step\":2,\"k";
  const fs::path empty = write_run("a/run", "");
  const Json runs = data_of(report_page({empty, write_run("b/run", cut, cut), empty / ""}));
  ASSERT_EQ(runs.size(), 2);
  EXPECT_EQ(runs[0]["name"], "a/run");
  EXPECT_EQ(runs[0]["metrics"]["steps"], 0);
  EXPECT_EQ(runs[1]["name"], "b/run");
  EXPECT_EQ(runs[1]["metrics"]["steps"], 1);
  EXPECT_EQ(runs[1]["samples"]["logged_steps"], 1);
}

TEST_F(Report, RefusesWhatIsNoRun) {
  EXPECT_REFUSED(report_page({"no/such"}), InputError, "no/such: no such folder");
  EXPECT_REFUSED(report_page({folder_.path()}), InputError,
                 folder_.path().string() + ": not the output_dir of a run");
  for (const auto& [line, cause] : {std::pair{R"({"step":6,"kl":)", "bad JSON"},
                                    {R"({"kl":1})", "expected an object with a whole number"},
                                    {R"({"step":4})", "step 4 comes after step 5"}}) {
    const fs::path run = write_run("run", concat("{\"step\":5}\n", line, "\n"));
    EXPECT_REFUSED(report_page({run}), InputError, concat("metrics.jsonl:2: ", cause));
  }
}

TEST_F(Report, ThinsALongCurveAndKeepsItsSpike) {
  std::string lines;
  for (int step = 1; step <= 3001; ++step) {
    lines += concat(R"({"step":)", step, R"(,"kl":)", step == 11 ? 8011 : step, "}\n");
  }
  const Json curve = data_of(report_page({write_run("run", lines)}))[0]["metrics"]["curves"]["kl"];
  ASSERT_EQ(curve["points"].size(), 376);  // Of eight steps each: four would give over 500.
  EXPECT_EQ(curve["points"][1], Json({16, 1012.5, 9, 9, 8011, 0}));
  EXPECT_EQ(curve["points"].back(), Json({3001, 3001}));
}

TEST_F(Report, ThinsSamplesAndKeepsTheEnds) {
  std::string response = "start";
  for (int i = 0; i < 5000; ++i) response += "€";
  std::string lines;
  for (int step = 1; step <= 1001; ++step) lines += concat(R"({"step":)", step, ",\"a\":1}\n");
  for (int i = 0; i < 20; ++i) {
    lines += Json{{"step", 1002}, {"response", response + "end."}}.dump() + "\n";
  }
  const Json steps = data_of(report_page({write_run("run", "", lines)}))[0]["samples"]["steps"];
  ASSERT_EQ(steps.size(), 33);  // The first, every 32nd and the last.
  EXPECT_EQ(steps[0]["step"], 1);
  EXPECT_EQ(steps[31]["step"], 992);
  EXPECT_EQ(steps[32]["logged"], 20);
  ASSERT_EQ(steps[32]["samples"].size(), 16);
  const std::string shown = steps[32]["samples"][0]["response"];
  EXPECT_THAT(shown, AllOf(StartsWith("start€"), HasSubstr("€\n[… 12009 bytes left out …]\n€"),
                           EndsWith("€end.")));
}

TEST_F(Report, NamesTheRunsOfAFolderByTheirPathsInIt) {
  for (const char* name : {"a/lr-1/seed-10", "a/lr-1/seed-2", "a/lr-2/seed-2", "a/seed-2",
                           "a/seed-2/inner", "a/.hidden/run", "b/seed-2", "elsewhere"}) {
    write_run(name, "");
  }
  const fs::path a = folder_.path() / "a";
  folder_.write("a/notes/job.yaml", "seed: 1");
  fs::create_symlink(a / "seed-2", a / "latest");
  fs::create_symlink(a, a / "lr-1/loop");
  fs::create_symlink(folder_.path() / "elsewhere", a / "baseline");
  EXPECT_THAT(names_in({a}), ElementsAre("baseline", "lr-1/seed-2", "lr-1/seed-10", "lr-2/seed-2",
                                         "seed-2", "seed-2/inner"));
  EXPECT_THAT(names_in({a / "lr-2", folder_.path() / "b", folder_.path() / "b/seed-2"}),
              ElementsAre("lr-2/seed-2", "b/seed-2"));
  EXPECT_THAT(names_in({a / "seed-2"}), ElementsAre("seed-2"));
}

TEST_F(Report, LeavesOutADamagedRunOfAFolderAndSaysSo) {
  const fs::path bad = write_run("bad", "oops\n");
  EXPECT_REFUSED(report_page({folder_.path()}), InputError, "metrics.jsonl:1: bad JSON");
  write_run("good", "");
  EXPECT_THAT(names_in({folder_.path()}), ElementsAre("good"));
  EXPECT_THAT(report_page({folder_.path()}),
              HasSubstr(concat("bad is left out: ", bad.string(), "/metrics.jsonl:1: bad JSON")));
  EXPECT_REFUSED(report_page({bad / "job.yaml"}), InputError, "job.yaml: is a file");
}

TEST_F(Report, JoinsARunToItsAncestorsUpToEachFork) {
  const fs::path parent = write_steps("parent", 3, 9, 2, write_steps("first", 1, 9, 1));
  const Json run = data_of(report_page({write_steps("child", 5, 5, 3, parent)})).at(0);
  const Json& forks = run["forks"];
  ASSERT_EQ(forks.size(), 2);
  EXPECT_EQ(forks[0]["parent"], "parent");
  EXPECT_EQ(forks[0]["changes"]["seed"]["to"], "2");
  EXPECT_EQ(forks[0]["metrics"]["curves"]["loss"]["points"], Json::parse("[[3, 2], [4, 2]]"));
  EXPECT_EQ(forks[1]["metrics"]["curves"]["loss"]["points"], Json::parse("[[1, 1], [2, 1]]"));
  std::string responses;
  for (const Json& step : run["samples"]["steps"]) {
    responses += step["samples"][0]["response"].get<std::string>();
  }
  EXPECT_EQ(responses, "11223");
}

TEST_F(Report, FindsAParentThatHasMovedAndNoOtherRun) {
  const fs::path root = folder_.path();
  write_steps("old/forks/child", 3, 4, 2, write_steps("old/base", 1, 4, 1));
  fs::copy(root / "old", root / "copy", fs::copy_options::recursive);
  EXPECT_EQ(parent_of({root / "copy/forks/child"}), root / "copy/base");

  fs::rename(root / "old/forks/child", root / "child");
  EXPECT_EQ(parent_of({root / "child"}), root / "old/base");

  fs::rename(root / "old/base", root / "renamed");
  EXPECT_EQ(parent_of({root / "child"}), "gone");
  EXPECT_EQ(parent_of({root / "child", root / "renamed"}), root / "renamed");

  fs::remove_all(root / "copy/base");
  write_steps("copy/base", 1, 4, 7);
  EXPECT_EQ(parent_of({root / "copy/forks/child"}), "gone");

  fs::rename(root / "child", root / "old/base");
  EXPECT_EQ(parent_of({root / "old/base"}), "gone");
}

TEST_F(Report, RefusesADamagedParentOrBestFile) {
  const fs::path run = write_run("run", "");
  for (const auto& [name, text, cause] :
       {std::tuple{"parent.json", R"({"step": "4"})", "expected an object with a whole number"},
        {"parent.json", R"({"step": 4, "run": 1})", "expected a path or null"},
        {"parent.json", R"({"step": 4, "changes": {"a": 1}})", "expected {"},
        {"best.json", "[]", "expected an object"}}) {
    const fs::path file = folder_.write(fs::path("run") / name, text);
    EXPECT_REFUSED(report_page({run}), InputError, concat(name, ": ", cause));
    fs::remove(file);
  }
}

TEST_F(Report, GivesEachSourceItsShareOfTheValidationSamples) {
  std::string lines;
  for (int i = 0; i < 32; ++i) {
    lines += Json{{"step", 0}, {"source", i < 29 ? "maths" : "code"}, {"reward", i}}.dump() + "\n";
  }
  folder_.write("run/validation_samples.jsonl", lines);
  const Json run = data_of(report_page({write_run("run", R"({"step":0,"val/loss":1})")})).at(0);
  EXPECT_EQ(run["metrics"]["steps"], 0);
  const Json& samples = run["validation_samples"]["steps"].at(0)["samples"];
  ASSERT_EQ(samples.size(), 16);
  EXPECT_EQ(samples[12]["reward"], 12);
  EXPECT_EQ(samples[13]["reward"], 29);
  EXPECT_EQ(samples[13]["source"], "code");
}

}  // namespace
}  // namespace ebb::testing
