kvactor_protobuf(sources ../../tair/serve/meta_service.proto)

# JSON needs all of Protobuf, which only the program links. It has the lite library's symbols too,
# so that one is left out.
kvactor_library(http
  SOURCES ${sources} access.cpp memory_budget.cpp ../../cli/serve/node_api.cpp server.cpp ../../tair/serve/http_api.cpp ../../tair/serve/wire.cpp
          watchdog.cpp
  LINK protobuf::libprotobuf kvactor_net kvactor_tair PkgConfig::microhttpd)
target_link_options(kvactor_http INTERFACE LINKER:--as-needed)
