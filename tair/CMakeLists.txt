kvactor_protobuf(sources model/manager.proto)

kvactor_library(tair
  SOURCES
    ${sources} model/instance.cpp meta/link.cpp model/locator.cpp errors/log.cpp meta/meta.cpp model/uri.cpp
    client/block_file.cpp client/cache_storage.cpp config/config.cpp client/connect.cpp
    client/file_storage.cpp config/json_reader.cpp client/manager_client.cpp client/meta_client.cpp
    client/rtp_llm_client.cpp client/staging.cpp client/storage.cpp client/transfer_client.cpp
    client/transfers.cpp
    manager/file_folder.cpp manager/ledger.cpp manager/manager.cpp
  LINK kvactor_runtime absl::cleanup absl::flat_hash_map absl::flat_hash_set absl::strings
       nlohmann_json::nlohmann_json PkgConfig::isal)
target_include_directories(kvactor_tair PUBLIC include)
