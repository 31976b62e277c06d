#include "trainer/inputs/example_cache.h"

#include <sys/stat.h>

#include <set>
#include <thread>

#include "core/crc32c.h"
#include "core/text.h"
#include "model/hub/file_lock.h"

namespace ebb::detail {
namespace {

constexpr uintmax_t kMinDataBytes = uintmax_t{4} << 20;
constexpr std::chrono::days kMaxIdle{30};

fs::path cache_folder() {
  if (const auto own = environment_variable("EBB_DATA_CACHE")) return *own;
  const fs::path home = environment_variable("HOME").value_or("/");
  return fs::path(environment_variable("XDG_CACHE_HOME").value_or(home / ".cache")) / "ebb/data";
}

/// Changes whenever the file is written. No tool can set the change time back.
std::string stamp_of(const fs::path& file) {
  struct stat status{};
  stat(file.c_str(), &status);
  return concat(file.string(), ' ', status.st_size, ' ', status.st_mtim.tv_sec, '.',
                status.st_mtim.tv_nsec, ' ', status.st_ctim.tv_sec, '.', status.st_ctim.tv_nsec);
}

Json or_null(const std::optional<std::string>& text) { return text ? Json(*text) : Json(); }

/// The bindings stop compiling when a field is added, so that none can be left out of the key.
Json describe(const DataRule& rule) {
  const auto& [files, keys, format, max_tokens, overlong, needs_label, keeps_columns, check_label,
               drops_bad_labels, report, passes_label, source_column] = rule;
  const auto& [prompt, label, completion, chosen, rejected, system, history, context, reasoning,
               ignored] = keys;
  const auto& [prompt_template, as_chat, system_prompt, template_variables, keep_reasoning] =
      format;
  return Json::array({files,
                      max_tokens,
                      overlong,
                      needs_label,
                      keeps_columns,
                      drops_bad_labels,
                      passes_label,
                      or_null(source_column),
                      or_null(prompt),
                      or_null(label),
                      or_null(completion),
                      or_null(chosen),
                      or_null(rejected),
                      or_null(system),
                      or_null(history),
                      or_null(context),
                      or_null(reasoning),
                      ignored,
                      or_null(prompt_template),
                      as_chat,
                      or_null(system_prompt),
                      template_variables,
                      keep_reasoning});
}

std::string digest(const Json& value) {
  const std::vector<uint8_t> bytes = Json::to_cbor(value);
  return concat(std::hex, crc32c({reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
}

}  // namespace

ExampleCache::ExampleCache(const DataRule& rule, const TextEncoder& encoder, Json settings)
    : rule_(rule),
      model_folder_(encoder.folder()),
      settings_(Json::array(
          {std::move(settings), describe(rule), model_folder_, encoder.tokenizer().size()})),
      stamps_(file_stamps()),
      family_(digest(settings_) + "-"),
      path_(cache_folder() / (family_ + digest(stamps_) + ".examples")) {}

bool ExampleCache::is_worthwhile(const DataRule& rule) {
  uintmax_t bytes = 0;
  for (const fs::path& file : rule.files) {
    if (fs::is_regular_file(file)) bytes += fs::file_size(file);
  }
  return bytes >= kMinDataBytes;
}

Json ExampleCache::file_stamps() const {
  static const std::set<fs::path> kTokenizerExtensions = {".json", ".jinja", ".txt", ".model"};
  std::set<std::string> stamps = {stamp_of("/proc/self/exe")};
  for (const fs::path& file : rule_.files) stamps.insert(stamp_of(file));
  for (const fs::path& folder : {model_folder_, model_folder_ / "additional_chat_templates"}) {
    std::error_code absent;
    for (const fs::path& file : fs::directory_iterator(folder, absent)) {
      if (kTokenizerExtensions.contains(file.extension())) stamps.insert(stamp_of(file));
    }
  }
  return stamps;
}

std::shared_ptr<const ExampleFile> ExampleCache::open() const {
  std::error_code ignored;
  if (!fs::exists(path_, ignored)) return nullptr;
  try {
    auto file = std::make_shared<const ExampleFile>(path_);
    // The name is only a short hash of these.
    require(file->notes().at("settings") == settings_ && file->notes().at("stamps") == stamps_,
            path_.string(), " holds other data");
    fs::last_write_time(path_, fs::file_time_type::clock::now(), ignored);
    return file;
  } catch (const Error& error) {
    log::warning(error.what(), ", so the data is tokenized again");
    fs::remove(path_, ignored);
    return nullptr;
  }
}

void ExampleCache::remove_outdated() const {
  const fs::file_time_type oldest = fs::file_time_type::clock::now() - kMaxIdle;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_.parent_path())) {
    const std::string name = entry.path().filename();
    if (name.find(".examples") == std::string::npos || entry.path() == path_) continue;
    std::error_code gone;
    if (name.starts_with(family_) || entry.last_write_time(gone) < oldest) {
      ExampleFile::remove_if_unused(entry);
    }
  }
}

template <typename Example>
std::shared_ptr<const ExampleFile> ExampleCache::load(
    const std::function<std::vector<Example>(const DataRule&)>& read,
    std::vector<Example>& examples) const {
  const auto warn_uncached = [&](const std::exception& error) {
    log::warning("the tokenized data is not cached: ", error.what(),
                 ". Set EBB_DATA_CACHE to another folder, or data.cache to false");
  };
  std::optional<hub::FileLock> lock;
  std::shared_ptr<const ExampleFile> file = open();
  if (file == nullptr) {
    // The rank that prints gets a head start, so that the user sees the progress.
    if (!log::enabled(log::Level::kInfo)) std::this_thread::sleep_for(std::chrono::seconds(1));
    try {
      if (fs::create_directories(path_.parent_path())) {
        fs::permissions(path_.parent_path(), fs::perms::owner_all);
      }
      lock.emplace(path_.parent_path() / (family_ + "lock"), rule_.files[0].string(), "tokenize");
    } catch (const fs::filesystem_error& error) {
      warn_uncached(error);
      examples = read(rule_);
      return nullptr;
    }
    file = open();
  }
  if (file != nullptr) {
    for (const Json& message : file->notes().at("messages")) rule_.report(message[0], message[1]);
    log::info("the tokenized data comes from ", path_.string());
    return file;
  }

  Json messages = Json::array();
  DataRule recording = rule_;
  recording.report = [&](log::Level level, const std::string& message) {
    rule_.report(level, message);
    messages.push_back(Json::array({level, message}));
  };
  examples = read(recording);
  try {
    require(file_stamps() == stamps_, "a file changed while it was read");
    remove_outdated();
    ExampleFile::write(path_, examples,
                       {{"settings", settings_}, {"stamps", stamps_}, {"messages", messages}});
    file = std::make_shared<const ExampleFile>(path_);
    examples = std::vector<Example>();
  } catch (const std::runtime_error& error) {
    warn_uncached(error);
  }
  return file;
}

template <typename Example>
using Reader = std::function<std::vector<Example>(const DataRule&)>;
template std::shared_ptr<const ExampleFile> ExampleCache::load(const Reader<Prompt>&,
                                                               std::vector<Prompt>&) const;
template std::shared_ptr<const ExampleFile> ExampleCache::load(const Reader<Demonstration>&,
                                                               std::vector<Demonstration>&) const;
template std::shared_ptr<const ExampleFile> ExampleCache::load(const Reader<Preference>&,
                                                               std::vector<Preference>&) const;

}  // namespace ebb::detail
