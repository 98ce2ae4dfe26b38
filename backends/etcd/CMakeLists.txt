pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)

kvactor_library(etcd
  SOURCES connection.cpp election.cpp endpoint.cpp gateway.cpp socket.cpp trust.cpp
  LINK kvactor_backends)
# Private, since its flags would otherwise reach every file of the runtime.
target_link_libraries(kvactor_etcd PRIVATE PkgConfig::httplib OpenSSL::SSL absl::strings fmt::fmt
                                           nlohmann_json::nlohmann_json)
