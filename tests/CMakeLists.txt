find_package(GTest REQUIRED)

# Few executables, because each link of LibTorch is slow.
add_executable(ebb_base_tests
  data/chat/chat_template_test.cpp data/chat/jinja_test.cpp
  data/tokenizer/tokenizer_files_test.cpp data/tokenizer/tokenizer_test.cpp
  model/hub/download_test.cpp model/hub/hub_test.cpp model/hub/mock_server.cpp)
target_link_libraries(ebb_base_tests PRIVATE ebb_base GTest::gmock GTest::gtest_main)
