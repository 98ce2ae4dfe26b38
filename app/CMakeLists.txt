kvactor_library(app
  SOURCES
    engine/engine_memory.cpp
    output/figures.cpp output/progress.cpp
    process/child.cpp process/loopback.cpp process/resources.cpp
  LINK kvactor_net fmt::fmt)

# It fills and checks every byte of a replay.
if(KVACTOR_SANITIZE)
  set_source_files_properties(engine/engine_memory.cpp PROPERTIES COMPILE_OPTIONS -O1
                                                                  SKIP_PRECOMPILE_HEADERS ON)
endif()

kvactor_library(http
  SOURCES http/access.cpp http/memory_budget.cpp http/server.cpp http/watchdog.cpp
  LINK kvactor_config kvactor_net absl::cleanup absl::strings PkgConfig::microhttpd)
