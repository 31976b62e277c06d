#include "trainer/cli/command_line.h"

#include <CLI/CLI.hpp>

#include <csignal>
#include <exception>
#include <iostream>

#include "core/settings/byte_size.h"
#include "core/stop_signal.h"
#include "parallel/launcher.h"
#include "trainer/checkpoint/export_checkpoint.h"
#include "trainer/checkpoint/pinned_models.h"
#include "trainer/checkpoint/run_files.h"
#include "trainer/cli/data_preview.h"
#include "trainer/cli/failure.h"
#include "trainer/cli/inference.h"
#include "trainer/cli/newest_weights.h"
#include "trainer/cli/report_command.h"
#include "trainer/cli/serve.h"
#include "trainer/cli/sweep.h"
#include "trainer/cli/track.h"
#include "trainer/import/import_job.h"
#include "trainer/import/new_job.h"
#include "trainer/import/peers.h"
#include "trainer/inputs/job_numerics.h"
#include "trainer/train.h"

namespace ebb {
namespace {

struct TrainArguments {
  std::string file;
  std::vector<std::string> overrides;
  int ranks = 1;
};

CLI::App* add_job_command(CLI::App& app, const std::string& name, const std::string& summary,
                          TrainArguments& arguments) {
  CLI::App* command = app.add_subcommand(name, summary);
  command->add_option("job", arguments.file, "The job's YAML file")->required();
  command->add_option("overrides", arguments.overrides,
                      "dotted.key=value, with a YAML value. The last one wins");
  command->add_option("--nproc", arguments.ranks, "Ranks on this machine, one per GPU")
      ->check(CLI::Range(1, 256));
  return command;
}

void add_model(CLI::App& command, InferenceOptions& options) {
  command.add_option("--model", options.model, "A folder or a Hugging Face name")->required();
  const std::vector<std::string> pipelines = {"auto", "class", "declared"};
  command
      .add_option_function<std::string>(
          "--tokenizer-pipeline",
          [&options, pipelines](const std::string& word) {
            options.tokenizer_pipeline = static_cast<TokenizerPipeline>(
                std::ranges::find(pipelines, word) - pipelines.begin());
          },
          "Split text as the tokenizer's class does, or as tokenizer.json declares")
      ->check(CLI::IsMember(pipelines));
}

CLI::App* add_model_command(CLI::App& app, const std::string& name, const std::string& summary,
                            InferenceOptions& options) {
  CLI::App* command = app.add_subcommand(name, summary);
  add_model(*command, options);
  command->add_option("--device", options.device, "auto, cpu or cuda");
  command->add_option("--precision", options.precision, "auto, fp32, bf16, fp16 or fp8");
  command->add_option("--batch-tokens", options.batch_tokens, "Tokens in one pass")
      ->check(CLI::Range(1, 1 << 24));
  return command;
}

void add_generation(CLI::App& command, GenerateOptions& options) {
  command.add_option("--max-new-tokens", options.max_new_tokens, "The longest continuation")
      ->check(CLI::Range(1, 1 << 24));
  command.add_option("--temperature", options.temperature, "0 is greedy")
      ->check(CLI::Range(0.0, 1e6));
  command.add_option("--top-k", options.top_k, "0 keeps all tokens")->check(CLI::Range(0, 1 << 24));
  command.add_option("--top-p", options.top_p, "The share of probability to keep")
      ->check(CLI::Range(1e-9, 1.0));
  command.add_option("--seed", options.seed,
                     "With a line's number, it decides the tokens that are sampled for that line");
  command.add_option("--max-rows", options.max_rows, "Lines that decode at once")
      ->check(CLI::Range(1, 32768));
}

CLI::App* add_serve(CLI::App& app, InferenceOptions& inference, detail::ServeOptions& options) {
  CLI::App* command =
      add_model_command(app, "serve", "Serve a model with OpenAI's chat API", inference);
  command->add_option("--host", options.http.host, "The address to listen on");
  command->add_option("--port", options.http.port, "0 takes any free port")
      ->check(CLI::Range(0, 65535));
  command->add_option("--api-key", options.api_key, "By default a random key, which is printed")
      ->envname("EBB_API_KEY");
  command->add_option("--chat-template", options.chat_template,
                      "A Jinja file that replaces the model's chat template");
  command
      ->add_option("--max-sequence-tokens", options.max_sequence_tokens,
                   "The longest prompt with its response. By default the model's, up to 8192")
      ->check(CLI::Range(2, 1 << 24));
  command->add_option("--cache-tokens", options.cache_tokens, "The size of the KV cache")
      ->check(CLI::Range(2, 1 << 30));
  command->add_option("--max-rows", options.max_rows, "Responses that decode at once")
      ->check(CLI::Range(1, 32768));
  command->add_option("--max-connections", options.http.max_connections, "Clients at once")
      ->check(CLI::Range(1, 32768));
  command
      ->add_option("--client-timeout", options.http.client_timeout_seconds,
                   "The seconds that a client may take to send or to read")
      ->check(CLI::Range(1, 86400));
  return command;
}

CLI::App* add_data(CLI::App& app, TrainArguments& arguments, detail::PreviewOptions& options) {
  CLI::App* command = add_job_command(
      app, "data", "Show a job's first examples as the model sees them, and their lengths",
      arguments);
  command->remove_option(command->get_option("--nproc"));
  command->add_option("-n,--count", options.count, "How many examples to show")
      ->check(CLI::Range(0, 1 << 30));
  command->add_flag("--validation", options.validation, "Show data.validation, not data.train");
  command->add_flag("--json", options.as_json, "Print one JSON object");
  return command;
}

CLI::App* add_export(CLI::App& app, ExportOptions& options) {
  CLI::App* command = app.add_subcommand("export", "Turn a checkpoint into a Hugging Face folder");
  command
      ->add_option("checkpoint", options.source, "A checkpoint, or a run's folder for its newest")
      ->required();
  command->add_option("output,-o,--output", options.target, "The new folder")->required();
  command->add_option("--role", options.role,
                      "policy, critic, or another role that the algorithm trains");
  command->add_flag("--adapter", options.adapter, "Write LoRA's adapter, and not the merged model");
  command->add_option("--base", options.base, "LoRA's base model, if it has moved since the run");
  command->add_option_function<std::string>(
      "--shard-size",
      [&options](const std::string& text) {
        options.shard_bytes = detail::parse_byte_size(text);
        if (options.shard_bytes) return;
        throw CLI::ValidationError("--shard-size", concat("expected ", detail::kByteSizeExamples));
      },
      "The most bytes of weights in one file. The default is 5GB");
  return command;
}

CLI::App* add_track(CLI::App& app, TrainArguments& arguments) {
  CLI::App* command = app.add_subcommand("track", "Send a run that has ended to MLflow or W&B");
  command->add_option("run", arguments.file, "The run's output folder")->required();
  command->add_option("overrides", arguments.overrides, "trackers.key=value, with a YAML value");
  return command;
}

CLI::App* add_import(CLI::App& app, detail::ImportOptions& options) {
  CLI::App* command = app.add_subcommand(
      "import", "Turn a script or command of verl, OpenRLHF or TRL, or a TRL config, into a job");
  command->footer("Words after -- are the file's arguments, or without a file the command itself.");
  command->add_option("file", options.file,
                      "A shell script, which is never run, or a .yaml config. Else standard input");
  command->add_option("-o,--output", options.output, "A new file. Else standard output");
  command->add_option("--trainer", options.trainer, "The trainer that a TRL config is for")
      ->check(CLI::IsMember(detail::split_names(detail::kTrlTrainers)));
  command->add_option("--nproc", options.gpus, "The GPUs that TRL's batch sizes are for")
      ->check(CLI::Range(1, 1 << 20))
      ->default_str("");
  return command;
}

/// Takes the words after `ebb import ... --` from the parser, which would read them as its own.
std::vector<std::string> take_imported_words(int& argc, char** argv) {
  if (argc < 2 || std::string_view(argv[1]) != "import") return {};
  char** const end = argv + argc;
  char** const dashes = std::find(argv, end, std::string_view("--"));
  argc = static_cast<int>(dashes - argv);
  return {dashes == end ? end : dashes + 1, end};
}

CLI::App* add_init(CLI::App& app, std::string& file, std::string& algorithm) {
  CLI::App* command = app.add_subcommand("init", "Write a short commented job to start from");
  command->add_option("file", file, "A new file");
  command->add_option("--algorithm", algorithm, "A built-in one, such as ppo, sft or dpo");
  return command;
}

int on_ranks(int ranks, const std::function<int(const Placement&)>& rank_main) {
  const Placement given = Placement::from_environment();
  if (ranks == 1) return rank_main(given);
  require_input(given.world_size == 1, "--nproc cannot be used under a launcher that has started ",
                given.world_size, " ranks already");
  return launch_ranks(ranks, rank_main);
}

int run_train(const TrainArguments& arguments) {
  StopSignal::manage_process();
  const Job job = Job::read(arguments.file, arguments.overrides);
  if (!job.sweep.empty()) {
    return detail::run_sweep(detail::read_jobs(arguments.file, arguments.overrides), job.output_dir,
                             arguments.ranks);
  }
  return on_ranks(arguments.ranks,
                  [&](const Placement& placement) { return train(job, placement) ? 0 : kFailure; });
}

void run_plan(const TrainArguments& arguments, bool as_json) {
  const std::vector<Job> jobs = detail::read_jobs(arguments.file, arguments.overrides);
  for (const Job& job : jobs) {
    if (jobs.size() > 1) log::info("the plan of ", job.output_dir.string());
    print_plan(job, arguments.ranks, as_json, std::cout);
    std::cout.flush();
  }
}

/// A run's folder stands for its job and its newest weights, and so does a checkpoint.
int run_eval(const TrainArguments& arguments, const std::string& model) {
  const fs::path given = arguments.file;
  const bool is_run = fs::is_directory(given);
  Job job = Job::read(is_run ? detail::saved_job_file(given).value_or(given / "job.yaml") : given,
                      arguments.overrides);
  if (is_run) job = detail::with_commits_of(given, std::move(job));
  const bool launched = Placement::from_environment().world_size > 1;
  const detail::NewestWeights weights(is_run && model.empty() ? given.string() : model,
                                      detail::keeps_adapter_apart(job));
  if (weights.status() != 0) return weights.status();
  const auto rank_main = [&](const Placement& placement) {
    evaluate(job, weights.model(), placement, std::cout);
    return 0;
  };
  // This process outlives its children, however they end, and so can delete temporary weights.
  if (weights.is_temporary() && !launched) return launch_ranks(arguments.ranks, rank_main);
  return on_ranks(arguments.ranks, rank_main);
}

}  // namespace

int run_command_line(int argc, char** argv) {
  std::set_terminate(report_and_exit);
  std::signal(SIGXFSZ, SIG_IGN);  // A write past the limit on files then fails, with a message.
  TrainArguments training;
  InferenceOptions inference;
  GenerateOptions generation;

  CLI::App app("Ebb trains language models by reinforcement learning.", "ebb");
  app.option_defaults()->always_capture_default();
  app.set_version_flag("--version", "ebb " EBB_VERSION);
  app.require_subcommand(0, 1);
  const CLI::App* train_command = add_job_command(app, "train", "Run a job", training);
  CLI::App* plan = add_job_command(
      app, "plan", "Check a job and print its memory, without weights or a GPU", training);
  bool plan_as_json = false;
  plan->add_flag("--json", plan_as_json, "Print one JSON object");
  CLI::App* eval = add_job_command(
      app, "eval", "Measure a model on a job's validation data. The job may be a run's folder",
      training);
  eval->add_option("--model", inference.model, "By default the job's policy, or the run's newest");
  detail::PreviewOptions preview;
  const CLI::App* data = add_data(app, training, preview);
  detail::ReportArguments reporting;
  const CLI::App* report = detail::add_report_command(app, reporting);
  const CLI::App* track = add_track(app, training);
  ExportOptions exporting;
  const CLI::App* export_command = add_export(app, exporting);
  CLI::App* tokenize = app.add_subcommand(
      "tokenize", R"(JSON lines in: {"text"} or {"messages"}. Out: {"text", "ids"})");
  add_model(*tokenize, inference);
  const CLI::App* score = add_model_command(
      app, "score",
      R"(JSON lines in: {"ids"} or {"text"}. Out: {"logprobs"}, or a classifier's {"logits"})",
      inference);
  CLI::App* generate = add_model_command(
      app, "generate",
      R"(JSON lines in: {"text"}, {"messages"} or {"ids"}. Out: the continuation's {"text", "ids"})",
      inference);
  add_generation(*generate, generation);
  detail::ServeOptions serving;
  const CLI::App* serve = add_serve(app, inference, serving);
  detail::ImportOptions importing{.words = take_imported_words(argc, argv)};
  const CLI::App* import_command = add_import(app, importing);
  std::string new_job = "job.yaml";
  std::string new_algorithm = "grpo";
  const CLI::App* init = add_init(app, new_job, new_algorithm);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadInput;
  }

  if (*train_command) return run_train(training);
  if (*eval) return run_eval(training, inference.model);
  if (*report) {
    detail::write_report(reporting, std::cout);
  } else if (*export_command) {
    export_checkpoint(exporting);
  } else if (*track) {
    detail::track_run(training.file, training.overrides, std::cout);
  } else if (*plan) {
    run_plan(training, plan_as_json);
  } else if (*data) {
    detail::print_data(Job::read(training.file, training.overrides), preview, std::cout);
  } else if (*tokenize) {
    tokenize_lines(inference, std::cin, std::cout);
  } else if (*score) {
    score_lines(inference, std::cin, std::cout);
  } else if (*generate) {
    generate_lines(inference, generation, std::cin, std::cout);
  } else if (*import_command) {
    detail::import_job(importing, std::cin, std::cout);
  } else if (*init) {
    detail::init_job(new_job, new_algorithm);
  } else if (*serve) {
    detail::serve(inference, serving, std::cout);
  } else {
    std::cerr << app.help();
    return kBadInput;
  }
  require(std::cout.flush().good(), "cannot write to standard output");
  return 0;
}

}  // namespace ebb
