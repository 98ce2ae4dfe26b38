kvactor_protobuf(sources meta_service.proto)

# JSON needs all of Protobuf, which only the program links. It has the lite library's symbols too,
# so that one is left out.
kvactor_library(http
  SOURCES ${sources} access.cpp memory_budget.cpp node_api.cpp server.cpp tair_api.cpp tair_wire.cpp
          watchdog.cpp
  LINK protobuf::libprotobuf kvactor_net kvactor_tair PkgConfig::microhttpd)
target_link_options(kvactor_http INTERFACE LINKER:--as-needed)
