# Everything that is generated, for the linter, which builds nothing else.
add_custom_target(kvactor_proto)
set(generated ${PROJECT_BINARY_DIR}/generated)

# kvactor_protobuf(OUT file...): compiles .proto files of this folder, and sets OUT to the sources.
# Their headers are included by the same paths, under ${generated}.
function(kvactor_protobuf out)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  list(TRANSFORM ARGN PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/ OUTPUT_VARIABLE protos)
  set(sources)
  foreach(proto IN LISTS ARGN)
    cmake_path(REMOVE_EXTENSION proto OUTPUT_VARIABLE name)
    list(APPEND sources ${generated}/${folder}/${name}.pb.cc ${generated}/${folder}/${name}.pb.h)
  endforeach()
  add_custom_command(
    OUTPUT ${sources}
    COMMAND ${CMAKE_COMMAND} -E make_directory ${generated}
    COMMAND protobuf::protoc --proto_path=${PROJECT_SOURCE_DIR} --cpp_out=${generated} ${protos}
    DEPENDS ${protos}
    VERBATIM)
  string(MAKE_C_IDENTIFIER kvactor_proto_${folder} target)
  add_custom_target(${target} DEPENDS ${sources})
  add_dependencies(kvactor_proto ${target})
  set(${out} ${sources} PARENT_SCOPE)
endfunction()
