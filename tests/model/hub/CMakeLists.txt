target_sources(ebb_base_tests PRIVATE download_test.cpp hub_test.cpp mock_server.cpp)
