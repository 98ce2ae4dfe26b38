kvactor_library(etcd
  SOURCES connection.cpp election.cpp endpoint.cpp gateway.cpp socket.cpp trust.cpp
  LINK kvactor_backends)
target_include_directories(kvactor_etcd SYSTEM PRIVATE ${HTTP_PARSER_INCLUDE_DIR})
target_link_libraries(kvactor_etcd PRIVATE ${HTTP_PARSER_LIBRARY} OpenSSL::SSL absl::strings fmt::fmt
                                           nlohmann_json::nlohmann_json)
