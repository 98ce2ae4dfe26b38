# All but the parsing of arguments, so that tests can link it.
kvactor_library(benchmarks
  SOURCES
    harness/prefix.cpp harness/row.cpp harness/setup.cpp
    baselines/fio.cpp baselines/perftest.cpp baselines/redis.cpp baselines/tool.cpp
    node/copy.cpp node/disk.cpp node/footprint.cpp node/match.cpp
    node/observe.cpp node/overload.cpp node/scale.cpp
    peer/keeper.cpp peer/other_node.cpp peer/peer.cpp peer/sharing.cpp
  LINK kvactor_app kvactor_net kvactor_runtime nlohmann_json::nlohmann_json Threads::Threads)

if(KVACTOR_HAS_CUDA)
  target_sources(kvactor_benchmarks PRIVATE
    gpu/gpu.cpp gpu/gpu_resources.cpp gpu/matrix_work.cu)
  target_link_libraries(kvactor_benchmarks PRIVATE CUDA::cudart_static)
else()
  target_sources(kvactor_benchmarks PRIVATE gpu/gpu_absent.cpp)
endif()

add_executable(kvactor_bench main.cpp)
set_target_properties(kvactor_bench PROPERTIES OUTPUT_NAME kvactor-bench)
target_link_libraries(kvactor_bench PRIVATE kvactor_tair_bench kvactor_benchmarks CLI11::CLI11)
# The arguments are parsed once, and optimising CLI11 fully takes long.
target_compile_options(kvactor_bench PRIVATE -O1)
