kvactor_test(etcd SOURCES election_test.cpp endpoint_test.cpp LINK kvactor_etcd OpenSSL::Crypto)
