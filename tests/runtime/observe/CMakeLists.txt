kvactor_test(observe
  SOURCES correlation_test.cpp events_test.cpp log_test.cpp metrics_test.cpp spans_test.cpp
  LINK kvactor_test_world nlohmann_json::nlohmann_json)

if(KVACTOR_BUILD_CLI)
  kvactor_test(observe_program SOURCES program_test.cpp LINK kvactor_test_rig)
endif()
