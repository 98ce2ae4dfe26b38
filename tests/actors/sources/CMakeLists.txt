kvactor_test(sources SOURCES map_source_test.cpp LINK kvactor_test_world)
