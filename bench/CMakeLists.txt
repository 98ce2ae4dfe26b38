kvactor_library(bench
  SOURCES main.cpp ../app/process/child.cpp node/copy.cpp node/directory_size.cpp node/disk.cpp ../app/engine/engine_memory.cpp baselines/fio.cpp
          node/footprint.cpp node/match.cpp node/observe.cpp peer/other_node.cpp node/overload.cpp peer/peer.cpp peer/peer_loads.cpp
          baselines/perftest.cpp harness/prefix.cpp ../app/process/resources.cpp baselines/redis.cpp harness/row.cpp node/scale.cpp ../tair/bench/client_benchmark.cpp baselines/tool.cpp harness/setup.cpp
  LINK kvactor_net kvactor_tair fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)

if(KVACTOR_HAS_CUDA)
  target_sources(kvactor_bench PRIVATE gpu/gpu.cpp gpu/gpu_engine_memory.cpp gpu/gpu_resources.cpp
                                       gpu/matrix_kernel.cu gpu/matrix_work.cpp)
  target_link_libraries(kvactor_bench PRIVATE CUDA::cudart_static)
else()
  target_sources(kvactor_bench PRIVATE gpu/gpu_absent.cpp)
endif()

# It fills and checks every byte of the benchmarks and the replay.
if(KVACTOR_SANITIZE)
  set_source_files_properties(../app/engine/engine_memory.cpp PROPERTIES COMPILE_OPTIONS -O1
                                                           SKIP_PRECOMPILE_HEADERS ON)
endif()
