kvactor_protobuf(sources messages.proto cluster.proto link.proto metrics.proto)

kvactor_library(messages
  SOURCES ${sources} cluster_wire.cpp
  LINK kvactor_core CAF::core protobuf::libprotobuf-lite)
target_include_directories(kvactor_messages SYSTEM PUBLIC ${generated})
add_dependencies(kvactor_messages kvactor_proto)
