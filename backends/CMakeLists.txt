kvactor_library(backends
  SOURCES
    exit.cpp fork.cpp headroom.cpp host_copy.cpp memory_limit.cpp posix_file.cpp posix_folder.cpp
    readable.cpp shared_memory.cpp standard_streams.cpp uring.cpp
  LINK kvactor_core PkgConfig::uring)

add_subdirectory(etcd)
add_subdirectory(net)
add_subdirectory(ucx)
