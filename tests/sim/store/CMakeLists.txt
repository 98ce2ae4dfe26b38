kvactor_library(sim_store
  SOURCES calls.cpp drills.cpp faults.cpp ledger.cpp simulation.cpp sites.cpp
  LINK kvactor_test_cluster)
