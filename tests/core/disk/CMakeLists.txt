kvactor_test(disk
  SOURCES
    crash_test.cpp damage_test.cpp fetch_test.cpp files_test.cpp fixture_test.cpp layers_test.cpp origin_test.cpp
    outage_test.cpp pages_test.cpp pipeline_test.cpp process_test.cpp space_test.cpp spill_test.cpp
    storm_test.cpp decline_test.cpp rewrite_test.cpp
    absence_test.cpp crossing_test.cpp folders_test.cpp overload_test.cpp spread_test.cpp stranger_test.cpp
  LINK kvactor_test_world)
target_compile_definitions(disk_tests PRIVATE KVACTOR_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}")
