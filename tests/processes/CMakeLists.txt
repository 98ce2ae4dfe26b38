kvactor_test(processes
  SOURCES engine.cpp failure_test.cpp network_test.cpp node.cpp rdma_test.cpp sharing_test.cpp
  LINK kvactor_runtime)
kvactor_start_first(processes)
