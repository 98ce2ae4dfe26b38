kvactor_protobuf(sources meta_service.proto)

# JSON needs all of Protobuf, which only the program links. It has the lite library's symbols too,
# so that one is left out.
kvactor_library(tair_serve
  SOURCES ${sources} front_end.cpp wire.cpp
  LINK protobuf::libprotobuf kvactor_net kvactor_tair_meta)
target_link_options(kvactor_tair_serve INTERFACE LINKER:--as-needed)
