kvactor_test(tls SOURCES exit_test.cpp LINK kvactor_net)
