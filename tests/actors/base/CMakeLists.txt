kvactor_test(actor_base SOURCES actor_test.cpp envelope_test.cpp LINK kvactor_actors)
