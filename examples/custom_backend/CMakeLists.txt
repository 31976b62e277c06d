add_library(per_layer_backend STATIC per_layer_backend.cpp)
target_link_libraries(per_layer_backend PUBLIC ebb::ebb)

add_executable(ebb_custom_backend main.cpp)
target_link_libraries(ebb_custom_backend PRIVATE per_layer_backend)

add_executable(custom_backend_tests contract_test.cpp)
target_link_libraries(custom_backend_tests PRIVATE per_layer_backend ebb_manager_contract)
add_test(NAME custom_backend COMMAND custom_backend_tests --gtest_brief=1)
