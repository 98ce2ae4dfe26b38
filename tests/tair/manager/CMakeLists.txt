kvactor_test(tair_core
  SOURCES ledger_test.cpp promise_test.cpp storm_test.cpp
  LINK kvactor_tair kvactor_test_world)
