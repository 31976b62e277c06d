#pragma once

/// The standard error of child processes, which may print the secrets in their own arguments.
namespace ebb::detail {

/// The descriptor that a child should have as its standard error. Without registered secrets it is
/// this process's own. Otherwise it is a pipe, whose lines are passed on with the secrets redacted.
int child_stderr();

/// Passes on all that children have written so far, so that it comes before the next message.
void flush_child_stderr();

}  // namespace ebb::detail
