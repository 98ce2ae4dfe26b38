kvactor_library(backends
  SOURCES fork.cpp host_copy.cpp memory_limit.cpp readable.cpp shared_memory.cpp
  LINK kvactor_core)
