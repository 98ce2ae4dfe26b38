kvactor_test(store_format
  SOURCES fixture_test.cpp markers_test.cpp names_test.cpp removal_log_test.cpp
  LINK kvactor_test_world)
target_compile_definitions(store_format_tests PRIVATE KVACTOR_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}")
