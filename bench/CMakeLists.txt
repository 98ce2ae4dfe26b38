kvactor_library(bench
  SOURCES benchmark.cpp child.cpp copy.cpp directory_size.cpp disk.cpp engine_memory.cpp fio.cpp
          footprint.cpp match.cpp observe.cpp other_node.cpp overload.cpp peer.cpp peer_loads.cpp
          perftest.cpp prefix.cpp process.cpp redis.cpp row.cpp scale.cpp tair.cpp tool.cpp workbench.cpp
  LINK kvactor_net kvactor_tair fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)

if(KVACTOR_HAS_CUDA)
  target_sources(kvactor_bench PRIVATE gpu.cpp gpu_engine_memory.cpp gpu_resources.cpp
                                       matrix_kernel.cu matrix_work.cpp)
  target_link_libraries(kvactor_bench PRIVATE CUDA::cudart_static)
else()
  target_sources(kvactor_bench PRIVATE gpu_absent.cpp)
endif()

# It fills and checks every byte of the benchmarks and the replay.
if(KVACTOR_SANITIZE)
  set_source_files_properties(engine_memory.cpp PROPERTIES COMPILE_OPTIONS -O1
                                                           SKIP_PRECOMPILE_HEADERS ON)
endif()
