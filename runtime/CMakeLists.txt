add_subdirectory(config)
add_subdirectory(network)

# What callers' threads share with the runtime. It is free of CAF, so ThreadSanitizer can check it.
kvactor_library(operations
  SOURCES gate.cpp observe/correlator.cpp observe/meter.cpp operation.cpp operation_state.cpp
  LINK kvactor_backends)

kvactor_library(runtime
  SOURCES
    cache.cpp cache_table.cpp cluster_setup.cpp directory_calls.cpp disk_setup.cpp ensemble.cpp
    gpu_checks.cpp leftovers.cpp node.cpp runtime.cpp
    service_calls.cpp session_calls.cpp transfer_calls.cpp
    observe/chrome_trace.cpp observe/metrics.cpp observe/subscription.cpp
  LINK kvactor_actors kvactor_config kvactor_cuda kvactor_network kvactor_operations
       kvactor_ucx absl::strings)
target_precompile_headers(kvactor_runtime PRIVATE
  <caf/actor_system.hpp> <caf/send.hpp> <google/protobuf/message_lite.h>)
target_compile_definitions(kvactor_runtime PRIVATE KVACTOR_VERSION="${PROJECT_VERSION}")
