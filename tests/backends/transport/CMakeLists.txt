kvactor_test(ucx SOURCES parcel_test.cpp peer_test.cpp start_test.cpp LINK kvactor_ucx Threads::Threads)
