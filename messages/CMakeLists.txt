set(generated ${PROJECT_BINARY_DIR}/generated)
set(sources ${generated}/messages/messages.pb.cc ${generated}/messages/messages.pb.h)

add_custom_command(
  OUTPUT ${sources}
  COMMAND ${CMAKE_COMMAND} -E make_directory ${generated}
  COMMAND protobuf::protoc --proto_path=${PROJECT_SOURCE_DIR} --cpp_out=${generated}
          ${CMAKE_CURRENT_SOURCE_DIR}/messages.proto
  DEPENDS messages.proto
  VERBATIM)
add_custom_target(kvactor_proto DEPENDS ${sources})

kvactor_library(messages SOURCES ${sources} LINK kvactor_core CAF::core protobuf::libprotobuf-lite)
target_include_directories(kvactor_messages SYSTEM PUBLIC ${generated})
add_dependencies(kvactor_messages kvactor_proto)
