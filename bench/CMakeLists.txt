kvactor_library(bench
  SOURCES benchmark.cpp copy.cpp directory_size.cpp engine_memory.cpp footprint.cpp match.cpp
          process.cpp row.cpp workbench.cpp
  LINK kvactor_runtime fmt::fmt Threads::Threads)
