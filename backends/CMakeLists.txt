kvactor_library(backends
  SOURCES
    memory/host_copy.cpp memory/memory_limit.cpp memory/readable.cpp memory/shared_memory.cpp
    file/posix_file.cpp file/posix_folder.cpp file/uring.cpp
    process/exit.cpp process/fork.cpp process/headroom.cpp process/standard_streams.cpp
  LINK kvactor_core PkgConfig::uring)

add_subdirectory(election/etcd)
add_subdirectory(transport/ucx)

# What only a node of a cluster uses.
kvactor_library(net
  SOURCES
    file/small_files.cpp
    tls/credential.cpp tls/handshakes.cpp tls/tls_context.cpp tls/tls_stream.cpp
    election/folder_records.cpp election/host_folder.cpp election/lock_election.cpp
    election/port_elections.cpp
    transport/addresses.cpp transport/endpoint.cpp transport/listener.cpp transport/poll_loop.cpp
    transport/pool_passing.cpp transport/socket.cpp
  LINK kvactor_backends kvactor_etcd OpenSSL::SSL)
