kvactor_test(backends SOURCES host_copy_test.cpp memory_test.cpp LINK kvactor_backends)
