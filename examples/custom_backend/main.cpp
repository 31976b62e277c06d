#include "per_layer_backend.h"
#include "trainer/cli/command_line.h"

int main(int argc, char** argv) {
  per_layer::register_backend();
  return ebb::run_command_line(argc, argv);
}
