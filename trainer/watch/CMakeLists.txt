# Joins these files of page/ into `variable`. Editing one makes the build configure again.
function(ebb_read_page_files variable)
  set(joined "")
  foreach(name IN LISTS ARGN)
    file(READ page/${name} text)
    string(APPEND joined "${text}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${name})
  endforeach()
  set(${variable} "${joined}" PARENT_SCOPE)
endfunction()

# The SHA-256 of `text` in Base64, by which the page's security policy allows that text alone.
function(ebb_policy_hash variable text)
  set(alphabet ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/)
  string(SHA256 hex "${text}")
  set(hash "")
  foreach(bit RANGE 0 255 6)
    # Each letter's six bits lie within two hexadecimal digits.
    math(EXPR digit "${bit} / 4")
    string(SUBSTRING "${hex}0" ${digit} 2 byte)
    math(EXPR index "(0x${byte} >> (2 - ${bit} % 4)) & 63")
    string(SUBSTRING ${alphabet} ${index} 1 letter)
    string(APPEND hash ${letter})
  endforeach()
  set(${variable} "sha256-${hash}=" PARENT_SCOPE)
endfunction()

ebb_read_page_files(page report.html)
ebb_read_page_files(style report.css)
ebb_read_page_files(script
  elements.js choices.js units.js runs.js metrics.js comparison.js forks.js summary.js chart.js
  pointer.js curves.js sources.js phases.js samples.js live.js main.js)
ebb_policy_hash(style_hash "${style}")
ebb_policy_hash(script_hash "${script}")
string(CONFIGURE "${page}" page @ONLY)
configure_file(page_template.cpp.in page_template.cpp @ONLY)

target_sources(ebb_base PRIVATE
  curves.cpp event_file.cpp follow.cpp lineage.cpp report.cpp report_page.cpp run_data.cpp
  run_search.cpp run_settings.cpp samples.cpp step_lines.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/page_template.cpp)
