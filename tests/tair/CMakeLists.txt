kvactor_test(tair
  SOURCES create_test.cpp file_storage_test.cpp http_client.cpp http_test.cpp meta_test.cpp
          processes_test.cpp rig.cpp transfer_test.cpp
  LINK kvactor_test_program kvactor_bench kvactor_http nlohmann_json::nlohmann_json
       ${HTTP_PARSER_LIBRARY})
target_include_directories(tair_tests SYSTEM PRIVATE ${HTTP_PARSER_INCLUDE_DIR})
# These tests wait for other processes, so optimising them would only lengthen the build.
target_compile_options(tair_tests PRIVATE -O0)
add_dependencies(tair_tests kvactor_cli)
