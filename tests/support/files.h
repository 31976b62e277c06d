#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <optional>
#include <string>

#include "core/error.h"
#include "core/files.h"
#include "core/text.h"

namespace ebb::testing {

/// The checkout. Tests run with it as their working directory.
inline fs::path source_dir() { return fs::current_path(); }

/// The folder of public data and conformance files, which may be absent.
inline fs::path shared_dir() {
  return environment_variable("EBB_SHARED_DIR").value_or(source_dir() / ".." / "shared");
}

#define SKIP_WITHOUT_SHARED_DIR()                                       \
  if (!::ebb::fs::exists(::ebb::testing::shared_dir() / "conformance")) \
  GTEST_SKIP() << "no conformance files in " << ::ebb::testing::shared_dir()

/// Expects `statement` to throw `Type` with a message that holds `text`.
#define EXPECT_REFUSED(statement, Type, text) \
  EXPECT_THAT([&] { statement; }, ::testing::ThrowsMessage<Type>(::testing::HasSubstr(text)))

/// A folder that lasts as long as this object.
class TempDir {
 public:
  TempDir() {
    std::string pattern = fs::temp_directory_path() / "ebb-test-XXXXXX";
    require(mkdtemp(pattern.data()) != nullptr, "cannot make a temporary folder");
    path_ = pattern;
  }
  ~TempDir() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const fs::path& path() const { return path_; }

  /// Writes a file in the folder and returns its path.
  fs::path write(const fs::path& name, std::string_view bytes) const {
    fs::create_directories((path_ / name).parent_path());
    write_file(path_ / name, bytes);
    return path_ / name;
  }

 private:
  fs::path path_;
};

/// Sets or unsets an environment variable for as long as this object lasts.
class ScopedVariable {
 public:
  ScopedVariable(std::string name, const std::optional<std::string>& value)
      : name_(std::move(name)), before_(environment_variable(name_)) {
    assign(value);
  }
  ~ScopedVariable() { assign(before_); }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;

 private:
  void assign(const std::optional<std::string>& value) const {
    value ? setenv(name_.c_str(), value->c_str(), 1) : unsetenv(name_.c_str());
  }

  std::string name_;
  std::optional<std::string> before_;
};

}  // namespace ebb::testing
