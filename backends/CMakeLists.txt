kvactor_library(backends
  SOURCES
    memory/host_copy.cpp memory/memory_limit.cpp memory/numa.cpp memory/readable.cpp
    memory/shared_memory.cpp
    file/posix_file.cpp file/posix_folder.cpp file/uring.cpp
    process/exit.cpp process/fork.cpp process/headroom.cpp process/standard_streams.cpp
    process/time_slice.cpp
  LINK kvactor_core PkgConfig::uring)

add_subdirectory(transport/ucx)

# Only this source includes Asio. Its symbols stay hidden, since the host may have another version.
# Its fences are for handlers that run on several threads, and ThreadSanitizer cannot follow them.
kvactor_library(readiness SOURCES transport/readiness.cpp LINK kvactor_backends Threads::Threads)
target_include_directories(kvactor_readiness SYSTEM PRIVATE ${ASIO_INCLUDE_DIR})
target_compile_definitions(kvactor_readiness PRIVATE ASIO_DISABLE_VISIBILITY
                                                     ASIO_DISABLE_FENCED_BLOCK)

# Sockets and TLS.
kvactor_library(net
  SOURCES
    file/small_files.cpp
    tls/credential.cpp tls/handshakes.cpp tls/offer_exchange.cpp tls/tls_context.cpp
    tls/tls_stream.cpp
    transport/addresses.cpp transport/endpoint.cpp transport/host_folder.cpp transport/listener.cpp
    transport/poll_loop.cpp transport/pool_passing.cpp transport/socket.cpp
    transport/socket_stream.cpp transport/stream_ports.cpp
  LINK kvactor_backends kvactor_readiness OpenSSL::SSL)

kvactor_library(http_client
  SOURCES http/client.cpp http/credential.cpp http/curl.cpp http/exchange.cpp http/handles.cpp
  LINK kvactor_net ${CMAKE_DL_LIBS})
target_include_directories(kvactor_http_client SYSTEM PRIVATE ${CURL_INCLUDE_DIR})

kvactor_library(buckets
  SOURCES
    store/call_limit.cpp store/folder_bucket.cpp
    store/aws/environment.cpp store/aws/files.cpp store/aws/key_cache.cpp store/aws/key_services.cpp
    store/aws/key_source.cpp store/aws/signature.cpp
    store/s3/answers.cpp store/s3/bucket.cpp store/s3/range_receiver.cpp store/s3/requester.cpp
    store/s3/settings.cpp
  LINK kvactor_http_client)
target_link_libraries(kvactor_buckets PRIVATE absl::time nlohmann_json::nlohmann_json
                                              PkgConfig::pugixml)

kvactor_library(election
  SOURCES
    election/folder_records.cpp election/lock_election.cpp
    election/port_elections.cpp election/etcd/election.cpp election/etcd/gateway.cpp
  LINK kvactor_http_client kvactor_net)
target_link_libraries(kvactor_election PRIVATE absl::strings nlohmann_json::nlohmann_json)
