kvactor_test(cli
  SOURCES bench_test.cpp commands_test.cpp program.cpp replay_test.cpp trace_file_test.cpp
  LINK kvactor_commands nlohmann_json::nlohmann_json)
set_source_files_properties(program.cpp PROPERTIES
                            COMPILE_DEFINITIONS KVACTOR_PROGRAM="$<TARGET_FILE:kvactor_cli>")
set_source_files_properties(commands_test.cpp PROPERTIES
                            COMPILE_DEFINITIONS KVACTOR_HAS_CUDA=$<BOOL:${KVACTOR_HAS_CUDA}>)
add_dependencies(cli_tests kvactor_cli)

function(real_trace_test name capacity min_hits max_hits)
  add_test(NAME ${name}
           COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:kvactor_cli> -DCAPACITY=${capacity}
                   -DMIN_HITS=${min_hits} -DMAX_HITS=${max_hits}
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/real_trace.cmake)
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped: " TIMEOUT 600)
endfunction()

# With room for every block, each use of one after its first is a hit.
real_trace_test(trace_with_room 200000 105710 105710)
# A simulation of tail-first LRU hits 21.16% of the blocks. This is within 0.3 points of that.
real_trace_test(trace_with_eviction 10000 60182 61912)
