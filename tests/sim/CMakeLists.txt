add_subdirectory(store)

add_executable(kvactor_sim calls.cpp campaign.cpp faults.cpp fence_drill.cpp fleet.cpp ledger.cpp
               main.cpp recovery.cpp scale.cpp sim_gpu.cpp simulation.cpp workload.cpp)
target_link_libraries(kvactor_sim PRIVATE kvactor_sim_store kvactor_test_cluster absl::strings)
kvactor_bundle(kvactor_sim)
kvactor_use_precompiled(kvactor_sim ${kvactor_headers})
# Each seed is a forked process, which would otherwise look every symbol up again.
target_link_options(kvactor_sim PRIVATE LINKER:-z,now)

if(KVACTOR_SANITIZE)
  add_test(NAME sim COMMAND kvactor_sim --seeds 60)
else()
  add_test(NAME sim COMMAND kvactor_sim --seeds 600)
  add_test(NAME sim_scale COMMAND kvactor_sim --scale 16)
endif()
add_test(NAME sim_replay COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/replay.sh $<TARGET_FILE:kvactor_sim>)
set_tests_properties(sim sim_replay PROPERTIES TIMEOUT 900)
