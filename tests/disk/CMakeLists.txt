kvactor_test(disk
  SOURCES crash_test.cpp damage_test.cpp fetch_test.cpp spill_test.cpp storm_test.cpp
  LINK kvactor_test_world)
target_precompile_headers(disk_tests PRIVATE ../support/catch.hpp ../support/world.hpp)
