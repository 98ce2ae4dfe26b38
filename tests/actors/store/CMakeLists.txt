kvactor_test(store
  SOURCES cluster_test.cpp fault_test.cpp load_test.cpp removal_test.cpp upload_test.cpp
  LINK kvactor_test_cluster)
