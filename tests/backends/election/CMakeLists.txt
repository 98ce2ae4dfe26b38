kvactor_test(etcd SOURCES etcd_connection_test.cpp etcd_test.cpp LINK kvactor_election)
