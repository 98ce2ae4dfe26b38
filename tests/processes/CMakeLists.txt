kvactor_test(processes SOURCES failure_test.cpp node.cpp sharing_test.cpp LINK kvactor_runtime)
