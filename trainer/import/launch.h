#pragma once

#include <optional>
#include <string>
#include <vector>

#include "trainer/import/translation.h"

/// Recognises which peer's trainer a command or a config is for.
namespace ebb::detail {

/// Whether the command starts a peer's trainer, behind any launcher.
bool starts_training(const std::vector<std::string>& words);

/// The settings of such a command. Its relative paths start at `folder`.
Translation read_command(const std::vector<std::string>& words, const fs::path& folder);

/// The settings of a YAML file of TRL's or verl's, and of further `words` in that peer's notation.
/// `trainer` is TRL's. If it is empty, the file's name or its keys must tell.
Translation read_config_file(const fs::path& file, const std::vector<std::string>& words,
                             const std::string& trainer);

}  // namespace ebb::detail
