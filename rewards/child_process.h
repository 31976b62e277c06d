#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "core/files.h"

namespace ebb::rewards {

/// Both ends stay open for as long as it lasts, so that no write to it raises SIGPIPE.
class Pipe {
 public:
  Pipe();
  ~Pipe();
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;

  int read_end() const { return read_end_; }
  int write_end() const { return write_end_; }
  size_t unread_bytes() const;

  /// Lets the reader see the end of its input. Later writes fail.
  void close_write_end();

 private:
  int read_end_ = -1;
  int write_end_ = -1;
};

/// A program with pipes for standard input and output, and our standard error. It has a process
/// group of its own, which a terminal's Ctrl-C does not reach. The whole group ends with this
/// object, or with this process, however that ends.
class ChildProcess {
 public:
  /// A command that cannot be run is an Error.
  ChildProcess(const std::vector<std::string>& command, const fs::path& folder);
  ~ChildProcess();

  const Pipe& input() const { return input_; }  ///< Writing to it never blocks.
  const Pipe& output() const { return output_; }

  /// Lets the program see the end of its input.
  void close_input() { input_.close_write_end(); }

  /// "exited with status 3", or nothing while it runs.
  std::optional<std::string> ending() const;

 private:
  void kill_group() const;

  Pipe input_;
  Pipe output_;
  Pipe lifeline_;
  pid_t guard_ = 0;  ///< Leads the group, and kills it when the lifeline closes.
  pid_t program_ = 0;
};

}  // namespace ebb::rewards
