kvactor_library(test_program SOURCES program.cpp)
target_compile_definitions(kvactor_test_program PRIVATE
                           KVACTOR_PROGRAM="$<TARGET_FILE:kvactor_cli>")

kvactor_test(cli
  SOURCES
    ../app/child_test.cpp ../app/engine_memory_test.cpp
    commands/cluster_test.cpp commands/commands_test.cpp commands/sweep_test.cpp
    replay/hit_ratio_test.cpp replay/replay_test.cpp replay/trace_file_test.cpp
  LINK kvactor_test_program kvactor_commands nlohmann_json::nlohmann_json)
add_dependencies(cli_tests kvactor_cli)
kvactor_start_first(cli)

# A further argument is a number of nodes.
function(real_trace_test name policy capacity min_hits max_hits)
  add_test(NAME ${name}
           COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:kvactor_cli> -DCAPACITY=${capacity}
                   -DPOLICY=${policy} -DMIN_HITS=${min_hits} -DMAX_HITS=${max_hits}
                   -DNODES=${ARGN}
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/replay/real_trace.cmake)
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped: " TIMEOUT 600)
endfunction()

# With room for every block, each use of one after its first is a hit.
real_trace_test(trace_with_room adaptive 200000 105710 105710)
real_trace_test(trace_on_three_nodes adaptive 200000 105710 105710 3)
# A simulation of tail-first LRU hits 21.16% of the blocks. This is within 0.3 points of that.
real_trace_test(trace_with_eviction lru 10000 60182 61912)
# At least 7.2%, 16.6% and 22.5%, and no more than the offline optimum.
real_trace_test(trace_adaptive_1000 adaptive 1000 20772 55019)
real_trace_test(trace_adaptive_5000 adaptive 5000 47891 98450)
real_trace_test(trace_adaptive_10000 adaptive 10000 64913 105710)
# Three pools of 2,000 blocks hit at least 18.0%, where one of 6,000 hits 18.8%.
real_trace_test(trace_pooled_on_three_nodes adaptive 2000 51930 105710 3)

# 500 blocks of memory and a disk of 20 MiB hit at least 15%. They write at most 162,000 blocks,
# which is 0.6 of what a disk does that takes every block and drops the oldest.
add_test(NAME trace_on_a_full_disk
         COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:kvactor_cli> -DCAPACITY=500
                 -DPOLICY=adaptive -DMIN_HITS=43275 -DMAX_HITS=105710
                 -DDISK=${CMAKE_CURRENT_BINARY_DIR}/full-disk -DDISK_SIZE=20MiB -DMAX_WRITES=162000
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/replay/real_trace.cmake)
set_tests_properties(trace_on_a_full_disk PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped: "
                                                     TIMEOUT 600)

function(real_sweep_test name optimum)
  add_test(NAME trace_sweep_${name}
           COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:kvactor_cli> -DTRACE=${name}_trace.jsonl
                   -DOPTIMUM=${optimum} -P ${CMAKE_CURRENT_SOURCE_DIR}/replay/real_sweep.cmake)
  set_tests_properties(trace_sweep_${name} PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped: "
                                                      TIMEOUT 600)
endfunction()

# The optima are those of a separate implementation of Belady's rule.
real_sweep_test(conversation 55019)
real_sweep_test(synthetic 33728)
