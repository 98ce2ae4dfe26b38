kvactor_test(backends
  SOURCES memory/host_copy_test.cpp memory/memory_test.cpp memory/numa_test.cpp process/exit_test.cpp
          process/time_slice_test.cpp
  LINK kvactor_backends)
