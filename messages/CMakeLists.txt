set(generated ${PROJECT_BINARY_DIR}/generated)
set(protos messages.proto cluster.proto)
set(sources ${generated}/messages/messages.pb.cc ${generated}/messages/messages.pb.h
            ${generated}/messages/cluster.pb.cc ${generated}/messages/cluster.pb.h)
list(TRANSFORM protos PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)

add_custom_command(
  OUTPUT ${sources}
  COMMAND ${CMAKE_COMMAND} -E make_directory ${generated}
  COMMAND protobuf::protoc --proto_path=${PROJECT_SOURCE_DIR} --cpp_out=${generated} ${protos}
  DEPENDS ${protos}
  VERBATIM)
add_custom_target(kvactor_proto DEPENDS ${sources})

kvactor_library(messages
  SOURCES ${sources} cluster_wire.cpp remote_types.cpp
  LINK kvactor_core CAF::core protobuf::libprotobuf-lite)
target_include_directories(kvactor_messages SYSTEM PUBLIC ${generated})
add_dependencies(kvactor_messages kvactor_proto)
