kvactor_test(election
  SOURCES etcd_connection_test.cpp etcd_test.cpp folder_records_test.cpp
  LINK kvactor_election)
