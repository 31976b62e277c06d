# libFuzzer targets for Ebb's own parsers. It needs Clang and no LibTorch; scripts/fuzz runs it.
cmake_minimum_required(VERSION 3.22)
project(ebb_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
get_filename_component(root ${PROJECT_SOURCE_DIR}/../.. ABSOLUTE)

find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(spdlog REQUIRED)
find_package(yaml-cpp REQUIRED)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET libpcre2-8 libutf8proc)

include_directories(${root})
link_libraries(nlohmann_json::nlohmann_json PkgConfig::LIBRARIES spdlog::spdlog yaml-cpp)
add_compile_options(-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS
  -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all)
add_link_options(-fsanitize=address,undefined,fuzzer)

# Sets `variable` to the sources that the patterns match.
function(find_sources variable)
  list(TRANSFORM ARGN PREPEND ${root}/)
  file(GLOB found CONFIGURE_DEPENDS ${ARGN})
  list(FILTER found EXCLUDE REGEX "/(parquet|arrow_[a-z]+)\\.cpp$")  # Their parsers are Arrow's.
  set(${variable} ${found} PARENT_SCOPE)
endfunction()

find_sources(sources core/child_stderr.cpp core/crc32c.cpp core/durable_file.cpp core/files.cpp
  core/json.cpp core/log.cpp core/secrets.cpp core/terminal_text.cpp core/text.cpp
  data/model_file.cpp)
add_library(common STATIC input_folder.cpp ${sources})

function(add_fuzzer name)
  find_sources(sources ${ARGN})
  add_executable(${name} ${name}.cpp ${sources})
  target_link_libraries(${name} PRIVATE common)
endfunction()

add_fuzzer(job core/settings/*.cpp trainer/config/*.cpp algorithms/options.cpp
  algorithms/registry.cpp rewards/judge_prompt.cpp rewards/registry.cpp core/hub_names.cpp
  core/dataset_name.cpp)
add_fuzzer(model data/tokenizer/*.cpp model/architectures/*.cpp model/files/config_file.cpp)
add_fuzzer(records data/records/*.cpp)
add_fuzzer(request episodes/chat_model.cpp episodes/chat_request.cpp episodes/tool_call_format.cpp
  data/text_encoder.cpp data/chat/*.cpp data/chat/jinja/*.cpp data/records/*.cpp
  data/tokenizer/*.cpp data/datasets/*column*.cpp data/datasets/coverage.cpp
  data/datasets/exchange.cpp data/datasets/findings.cpp data/datasets/json_values.cpp
  data/datasets/messages.cpp data/datasets/reasoning.cpp data/datasets/rendering.cpp
  data/datasets/row.cpp data/datasets/template_forms.cpp)
add_fuzzer(template data/chat/*.cpp data/chat/jinja/*.cpp)
add_fuzzer(tool_calls episodes/response_text.cpp episodes/tool_calls.cpp
  episodes/tool_call_harmony.cpp episodes/tool_call_json.cpp episodes/tool_call_literals.cpp
  episodes/tool_call_tags.cpp data/datasets/json_values.cpp data/tokenizer/*.cpp)
add_fuzzer(weights model/files/safetensors_header.cpp)
