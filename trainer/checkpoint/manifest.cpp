#include "trainer/checkpoint/manifest.h"

#include <algorithm>
#include <charconv>

#include "core/crc32c.h"

namespace ebb {
namespace {

constexpr const char* kManifest = "manifest.json";
constexpr std::string_view kStepPrefix = "step-";

Json checked_contents(const fs::path& file) {
  try {
    const Json all = read_json_file(file);
    require_input(all.at("crc32c") == crc32c(all.at("contents").dump()), file.string(),
                  " does not match its checksum");
    return all["contents"];
  } catch (const InputError& error) {
    throw Manifest::Damaged(error.what());
  } catch (const Json::exception&) {
    throw Manifest::Damaged(file.string(), " has no contents and checksum");
  }
}

}  // namespace

Manifest Manifest::read(const fs::path& checkpoint) {
  const Json contents = checked_contents(checkpoint / kManifest);
  require_input(contents.at("format") >= 1 && contents.at("format") <= kFormat, checkpoint.string(),
                " has format ", contents.at("format"), ", and this release reads formats up to ",
                kFormat, ": use a newer one");
  Manifest manifest{contents.at("step"), contents.at("state"), {}, contents.at("format")};
  for (const auto& [name, sum] : contents.at("files").items()) {
    require_input(fs::path(name).is_relative() && name.find("..") == std::string::npos,
                  checkpoint.string(), ": ", name, " is not in the checkpoint's folder");
    manifest.files[name] = {sum.at("bytes"), sum.at("crc32c")};
  }
  return manifest;
}

void Manifest::write(const fs::path& checkpoint) const {
  Json contents = {{"format", format}, {"step", step}, {"state", state}};
  for (const auto& [name, sum] : files) {
    contents["files"][name] = {{"bytes", sum.bytes}, {"crc32c", sum.crc32c}};
  }
  DurableFile file(checkpoint / kManifest);
  file.write(Json{{"crc32c", crc32c(contents.dump())}, {"contents", contents}}.dump(1) + "\n");
  file.sync();
}

void Manifest::verify(const fs::path& checkpoint, int part, int parts) const {
  int index = 0;
  for (const auto& [name, expected] : files) {
    if (index++ % parts != part) continue;
    const fs::path file = checkpoint / name;
    if (!fs::is_regular_file(file)) throw Damaged(file.string(), " is missing");
    const FileSum found = sum_of_file(file);
    if (found.bytes != expected.bytes) {
      throw Damaged(file.string(), " has ", found.bytes, " bytes, and should have ",
                    expected.bytes);
    }
    if (found != expected) throw Damaged(file.string(), " does not match its checksum");
  }
}

fs::path checkpoint_path(const fs::path& run, int64_t step) {
  return run / "checkpoints" / concat(kStepPrefix, step);
}

std::vector<int64_t> checkpoint_steps(const fs::path& run) {
  std::vector<int64_t> steps;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(run / "checkpoints", absent)) {
    const std::string name = entry.path().filename();
    int64_t step = 0;
    if (!name.starts_with(kStepPrefix)) continue;
    std::from_chars(name.data() + kStepPrefix.size(), name.data() + name.size(), step);
    if (name == concat(kStepPrefix, step)) steps.push_back(step);
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

}  // namespace ebb
