add_subdirectory(config)
add_subdirectory(links)

# What callers' threads share with the runtime. It is free of CAF, so ThreadSanitizer can check it.
kvactor_library(operations
  SOURCES
    operation/gate.cpp operation/operation.cpp operation/operation_state.cpp
    observe/correlator.cpp
    observe/meter.cpp
  LINK kvactor_backends)

kvactor_library(runtime
  SOURCES
    api/cache.cpp api/directory_calls.cpp api/gpu_checks.cpp api/retention_calls.cpp
    api/runtime.cpp api/service_calls.cpp api/session_calls.cpp api/transfer_calls.cpp
    observe/statistics.cpp
    wiring/bucket_setup.cpp wiring/gpu_actors.cpp
    wiring/cache_table.cpp wiring/cluster_setup.cpp wiring/disk_setup.cpp wiring/leftovers.cpp
    wiring/node.cpp wiring/node_actors.cpp wiring/tiers.cpp
    observe/chrome_trace.cpp observe/metrics.cpp observe/subscription.cpp
  LINK kvactor_actors kvactor_buckets kvactor_config kvactor_cuda kvactor_links kvactor_operations
       kvactor_ucx absl::cleanup absl::strings)
target_compile_definitions(kvactor_runtime PRIVATE KVACTOR_VERSION="${PROJECT_VERSION}")
