kvactor_test(runtime
  SOURCES
    backpressure_test.cpp bad_input_test.cpp deadline_test.cpp eviction_test.cpp guest_test.cpp
    hint_test.cpp match_test.cpp model_test.cpp operation_test.cpp session_test.cpp
    short_call_test.cpp storm_test.cpp tier_test.cpp transfer_test.cpp
  LINK kvactor_test_world)

# A program of its own, because it replaces `pthread_create`.
kvactor_test(scarcity SOURCES scarcity_test.cpp LINK kvactor_runtime ${CMAKE_DL_LIBS})
