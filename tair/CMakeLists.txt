# The meta methods and the manager, which both the client and `kvactor serve` need.
kvactor_protobuf(sources model/manager.proto)
kvactor_library(tair_meta
  SOURCES
    ${sources}
    config/config.cpp config/json_reader.cpp
    errors/log.cpp
    model/instance.cpp model/locator.cpp model/uri.cpp
    manager/file_folder.cpp manager/ledger.cpp manager/manager.cpp manager/manager_files.cpp
    meta/manager_link.cpp meta/meta.cpp
  LINK kvactor_runtime absl::cleanup absl::flat_hash_map absl::flat_hash_set absl::strings
       nlohmann_json::nlohmann_json PkgConfig::isal)
target_include_directories(kvactor_tair_meta PUBLIC include)

# The client, which goes into the shared library.
kvactor_library(tair
  SOURCES
    client/block_file.cpp client/cache_storage.cpp client/connect.cpp client/file_storage.cpp
    client/manager_client.cpp client/meta_client.cpp client/rtp_llm_client.cpp client/staging.cpp
    client/storage.cpp client/transfer_client.cpp client/transfers.cpp
  LINK kvactor_tair_meta)

if(KVACTOR_BUILD_CLI)
  add_subdirectory(serve)
endif()
if(KVACTOR_HAS_BENCH)
  kvactor_library(tair_bench SOURCES bench/client_benchmark.cpp LINK kvactor_benchmarks kvactor_tair)
endif()
