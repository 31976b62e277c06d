#pragma once

namespace ebb {

/// All of the `ebb` program. Exit status: 0 done, 2 bad input, 1 any other failure.
///
/// A failure ends the process where it happens, without running destructors, since those of a
/// broken GPU or of a group that has lost a rank can hang. So do not call this inside a try block.
int run_command_line(int argc, char** argv);

}  // namespace ebb
