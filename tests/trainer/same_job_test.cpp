#include "trainer/checkpoint/same_job.h"

#include "tests/support/files.h"

namespace ebb::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using Overrides = std::vector<std::string>;

/// A project with a job, and the job that its run has saved.
class SavedJob : public ::testing::Test {
 protected:
  SavedJob() {
    root.write("project/model/config.json", "{}");
    root.write("project/data/p.jsonl", R"({"prompt": "a"})");
    root.write("project/score.py", "print(1)");
    root.write("project/runs/first/metrics.jsonl", "");
    root.write("project/mine.yaml",
               "models: {policy: {path: model}}\ndata: {train: data/*.jsonl}\n"
               "rewards: [{command: [python3, score.py, --scale=1/2]}]\n");
  }

  fs::path saved_file() const { return project / "runs/first/job.yaml"; }

  Job read(Overrides overrides = {}) const {
    overrides.push_back("output_dir=" + saved_file().parent_path().string());
    return Job::read(project / "mine.yaml", overrides);
  }

  void save(const Overrides& overrides = {}) const {
    write_file(saved_file(), read(overrides).record.yaml);
  }

  /// Release 0.1.0 wrote no first comment, no escapes, and none of the later keys.
  void save_as_first_release(const Overrides& overrides) const {
    std::istringstream lines(read(overrides).record.yaml);
    std::string text;
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with('#') || line.ends_with(" revision: null")) continue;
      if (const size_t at = line.find("$${"); at != std::string::npos) line.erase(at, 1);
      text += line + "\n";
    }
    write_file(saved_file(), text);
  }

  void resume(const Overrides& overrides = {}) const {
    require_same_job(read(overrides), Job::read(saved_file()));
  }

  TempDir root;
  fs::path project = fs::canonical(root.path()) / "project";
};

TEST_F(SavedJob, KeepsTextThatLooksLikeAVariable) {
  const std::string text = "${x^2}$, ${HOME}, $${y}$$ and ${";
  const ScopedVariable prompt("EBB_TEST_PROMPT", text);
  save({"data.system_prompt=${EBB_TEST_PROMPT}", "data.template_variables.a=${EBB_TEST_PROMPT}"});
  const PromptFormat format = Job::read(saved_file()).data.format;
  EXPECT_EQ(format.system_prompt, text);
  EXPECT_EQ(format.template_variables["a"], text);

  EXPECT_EQ(
      read({"data.system_prompt=$${HOME} ${x^2}$ ${\\frac{1}{2}}$"}).data.format.system_prompt,
      "${HOME} ${x^2}$ ${\\frac{1}{2}}$");
  EXPECT_REFUSED(read({"data.system_prompt=${x}$"}), InputError, "write $${ for a literal ${");
  EXPECT_REFUSED(read({"seed=${train.steps}"}), InputError, "train.steps is not set");
  EXPECT_REFUSED(read({"seed=${A:${B}}"}), InputError, "not nested");
}

TEST_F(SavedJob, HoldsSecretsUnexpandedAndIsReadWithoutThem) {
  const Overrides job = {"rewards.0.command.2=--key=${EBB_TEST_KEY}",
                         "rewards.1.url=http://localhost/?key=${EBB_TEST_KEY}"};
  {
    const ScopedVariable key("EBB_TEST_KEY", "first-secret");
    EXPECT_EQ(std::get<ServerOptions>(*read(job).rewards[1].text).url,
              "http://localhost/?key=first-secret");
    save(job);
  }
  EXPECT_THAT(read_file(saved_file()),
              AllOf(HasSubstr("--key=${EBB_TEST_KEY}"), HasSubstr("?key=${EBB_TEST_KEY}"),
                    Not(HasSubstr("first-secret"))));
  EXPECT_REFUSED(read(job), InputError, "EBB_TEST_KEY is not set");
  const Job saved = Job::read(saved_file());
  EXPECT_REFUSED(saved.record.require_secrets(), InputError, "EBB_TEST_KEY is not set");

  const ScopedVariable renamed("EBB_TEST_OTHER", "second-secret");
  EXPECT_NO_THROW(
      resume({"rewards.0.command.2=--key=${EBB_TEST_OTHER}", "rewards.1.url=http://b"}));
  const ScopedVariable rotated("EBB_TEST_KEY", "third-secret");
  EXPECT_NO_THROW(resume(job));
}

TEST_F(SavedJob, OfTheFirstReleaseIsLiteralAndNeverQuotesItsCommand) {
  const std::string prompt = "data.system_prompt=$${HOME} and more";
  save_as_first_release({prompt, "rewards.0.command.2=--key=old-secret"});
  ASSERT_THAT(read_file(saved_file()), HasSubstr("\"${HOME} and more"));
  const ScopedVariable key("EBB_TEST_KEY", "new-secret");
  EXPECT_NO_THROW(resume({prompt, "rewards.0.command.2=--key=${EBB_TEST_KEY}"}));
  const auto changed = [&] { resume({prompt, "rewards.0.command.2=--other=${EBB_TEST_KEY}"}); };
  EXPECT_THAT(changed, ::testing::ThrowsMessage<InputError>(
                           AllOf(HasSubstr("rewards.0.command: "), Not(HasSubstr("-secret")))));
}

TEST_F(SavedJob, FollowsItsProject) {
  save();
  const fs::path moved = project.parent_path() / "elsewhere";
  fs::rename(std::exchange(project, moved), moved);
  EXPECT_NO_THROW(resume());
  const Job saved = Job::read(saved_file());
  EXPECT_EQ(saved.output_dir, moved / "runs/first");
  EXPECT_EQ(saved.policy.path, moved / "model");
  EXPECT_EQ(saved.data.train.at(0), moved / "data/*.jsonl");
  EXPECT_TRUE(fs::equivalent(std::get<ProgramOptions>(*saved.rewards[0].text).folder, moved));
}

TEST_F(SavedJob, WithoutACheckpointComparesTheInputsThemselves) {
  save();
  const fs::path copy = project.parent_path() / "copy";
  fs::copy(std::exchange(project, copy), copy, fs::copy_options::recursive);
  EXPECT_NO_THROW(resume());
  EXPECT_REFUSED(resume({"models.policy.path=owner/name"}), InputError, "models.policy.path: ");
  root.write("copy/data/p.jsonl", R"({"prompt": "b"})");
  EXPECT_REFUSED(resume(), InputError, "data.train: ");
  root.write("copy/model/config.json", R"({"rope_theta": 1})");
  EXPECT_REFUSED(resume(), InputError, "models.policy.path: ");
}

TEST_F(SavedJob, ACommandMayNameItsFilesByOtherPaths) {
  save();
  root.write("project/renamed.py", "print(1)");
  root.write("project/other.py", "print(2)");
  for (const std::string& same :
       Overrides{"command.0=/opt/venv/bin/python3.12", "command.1=./score.py",
                 "command.1=renamed.py", "command.1=" + (project / "score.py").string(),
                 "workers=3", "retries=9", "timeout_seconds=1"}) {
    EXPECT_NO_THROW(resume({"rewards.0." + same})) << same;
  }
  for (const std::string other : {"0=ruby", "1=other.py", "2=--scale=3/2", "3=--more"}) {
    EXPECT_REFUSED(resume({"rewards.0.command." + other}), InputError, "rewards.0.command: ");
  }
  EXPECT_NO_THROW(resume({"data.cache=false", "train.export_shard_size=1GB"}));
}

TEST_F(SavedJob, APythonFunctionMayMoveButNotBeReplaced) {
  const std::string python = "rewards=[{python: score.py:f, folder: " + project.string() + "}]";
  save({python});
  root.write("project/renamed.py", "print(1)");
  root.write("project/other.py", "print(2)");
  for (const std::string same : {"python=./score.py:f", "python=renamed.py:f", "workers=2",
                                 "interpreter=[uv, run, python]"}) {
    EXPECT_NO_THROW(resume({python, "rewards.0." + same})) << same;
  }
  for (const std::string other : {"score.py:g", "other.py:f"}) {
    EXPECT_REFUSED(resume({python, "rewards.0.python=" + other}), InputError, "rewards.0.python: ");
  }
  EXPECT_REFUSED(resume({python, "rewards.0.kwargs.a=1"}), InputError, "rewards.0.kwargs: ");
  EXPECT_REFUSED(resume(), InputError, "rewards.0.python: ");
  EXPECT_REFUSED(read({"rewards=[{python: score.py}]"}), InputError, "a file and a function");
}

TEST_F(SavedJob, NeverHoldsTheKeyOfAJudge) {
  const std::string judge =
      "rewards=[{judge: big, url: 'http://localhost/v1', prompt_template: '{response}'}]";
  const ScopedVariable key("EBB_TEST_KEY", "a-judges-secret");
  save({judge, "rewards.0.api_key=${EBB_TEST_KEY}"});
  EXPECT_THAT(read_file(saved_file()),
              AllOf(HasSubstr("${EBB_TEST_KEY}"), Not(HasSubstr("a-judges-secret"))));
  EXPECT_NO_THROW(resume({judge, "rewards.0.concurrency=2", "rewards.0.url=http://localhost:1"}));
  EXPECT_REFUSED(resume({judge, "rewards.0.judge=small"}), InputError, "rewards.0.judge: ");
  for (const std::string written : {"sk-written", "${EBB_TEST_UNSET:sk-written}"}) {
    const auto with_key = [&] { read({judge, "rewards.0.api_key=" + written}); };
    EXPECT_THAT(with_key,
                ::testing::ThrowsMessage<InputError>(
                    AllOf(HasSubstr("expected an environment variable"), Not(HasSubstr("sk-")))));
  }
}

TEST_F(SavedJob, ARevisionNeedsAModelOnTheHub) {
  EXPECT_EQ(read({"rewards.1={model: a/b, revision: refs/pr/1}"}).rewards[1].revision, "refs/pr/1");
  EXPECT_REFUSED(read({"models.policy.revision=v1"}), InputError, "needs a Hugging Face name");
  EXPECT_REFUSED(read({"models.reference={path: a/b, revision: ../up}"}), InputError,
                 "models.reference.revision: expected a branch, a tag or a commit");
}

}  // namespace
}  // namespace ebb::testing
