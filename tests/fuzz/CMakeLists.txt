# scripts/fuzz.sh builds these. They compile only the sources that they reach, and none with CAF.

add_library(kvactor_fuzz_flags INTERFACE)
target_include_directories(kvactor_fuzz_flags INTERFACE
  ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/tair/include)
target_include_directories(kvactor_fuzz_flags SYSTEM INTERFACE
  ${generated}
  $<TARGET_PROPERTY:tomlplusplus::tomlplusplus,INTERFACE_INCLUDE_DIRECTORIES> ${UTFCPP_INCLUDE_DIR})
# ASan misses an index that is out of bounds but within an allocation.
target_compile_definitions(kvactor_fuzz_flags INTERFACE _GLIBCXX_ASSERTIONS)
target_link_libraries(kvactor_fuzz_flags INTERFACE
  absl::flat_hash_map absl::flat_hash_set absl::strings fmt::fmt nlohmann_json::nlohmann_json
  OpenSSL::Crypto PkgConfig::isal PkgConfig::pugixml protobuf::libprotobuf)
add_dependencies(kvactor_fuzz_flags kvactor_proto)

set(fuzzers config disk http link peer s3 store trace uri)

if(NOT KVACTOR_SANITIZE MATCHES fuzzer)
  # This one needs a whole node, so it is an ordinary test.
  if(TARGET kvactor_test_cluster)
    kvactor_test(link_server SOURCES link_server_test.cpp LINK kvactor_test_cluster absl::strings)
  endif()
  # It is never built, and gives the linter its flags.
  list(TRANSFORM fuzzers APPEND _fuzz.cpp)
  add_library(kvactor_fuzz_lint OBJECT EXCLUDE_FROM_ALL ${fuzzers} driver.cpp etcd_reply.cpp)
  target_link_libraries(kvactor_fuzz_lint PRIVATE kvactor_fuzz_flags)
  return()
endif()

# ASan catches what these three would, and they take a large share of the time to compile.
add_compile_options(-fno-sanitize=null,object-size,vptr)

add_library(kvactor_fuzzed STATIC EXCLUDE_FROM_ALL)
target_link_libraries(kvactor_fuzzed PUBLIC kvactor_fuzz_flags)
kvactor_precompile(kvactor_fuzz_headers -D_GLIBCXX_ASSERTIONS)
kvactor_use_precompiled(kvactor_fuzzed kvactor_fuzz_headers)

# fuzzed(BUNDLE FOLDER file...): adds to a bundle's list.
function(fuzzed bundle folder)
  list(TRANSFORM ARGN PREPEND ${folder}/ OUTPUT_VARIABLE sources)
  set(${bundle}_sources ${${bundle}_sources} ${sources} PARENT_SCOPE)
endfunction()

set(root ${PROJECT_SOURCE_DIR})
get_target_property(config kvactor_config SOURCES)
list(FILTER config EXCLUDE REGEX "\\.bundle\\.cpp$")
fuzzed(config ${root}/runtime/config ${config})
fuzzed(core ${root}/core
  admission/deadlines.cpp pool/geometry.cpp index/hash_index.cpp index/table_allocator.cpp
  store/url.cpp
  model/keys.cpp observe/log.cpp
  disk/catalog.cpp disk/format.cpp disk/record.cpp disk/recovery.cpp disk/index_image.cpp)
fuzzed(core ${root}/core link/receiver.cpp link/sender.cpp model/tally.cpp pool/item_lists.cpp)
fuzzed(core ${root}/core/store index.cpp markers.cpp names.cpp object.cpp range.cpp removal_log.cpp)
fuzzed(core ${root} tests/fuzz/driver.cpp)
fuzzed(cluster ${root}/core/cluster
  disk_list.cpp history.cpp holders.cpp record_format.cpp registry.cpp slot_addresses.cpp)
fuzzed(cluster ${root} backends/transport/ucx/address.cpp messages/cluster_wire.cpp)
fuzzed(front ${root}/backends
  election/etcd/gateway.cpp file/posix_file.cpp file/small_files.cpp
  process/fork.cpp process/standard_streams.cpp transport/endpoint.cpp)
fuzzed(front ${root}/backends/store aws/files.cpp s3/answers.cpp s3/range_receiver.cpp)
fuzzed(front ${root}/app http/access.cpp)
fuzzed(front ${root}/cli/replay line_reader.cpp trace.cpp trace_file.cpp trace_line.cpp)
fuzzed(front ${root}/tair
  config/config.cpp config/json_reader.cpp model/instance.cpp model/locator.cpp model/uri.cpp
  serve/wire.cpp)
fuzzed(front ${root} tests/fuzz/etcd_reply.cpp)
foreach(bundle config core cluster front)
  kvactor_add_bundle(kvactor_fuzzed ${bundle} ${${bundle}_sources})
endforeach()

# Protobuf's code is not under test, but its edges lead a fuzzer to the fields.
set(protos messages/cluster messages/messages tair/model/manager tair/serve/meta_service)
list(TRANSFORM protos REPLACE "(.+)" "${generated}/\\1.pb.cc")
set_source_files_properties(${protos} PROPERTIES GENERATED ON)
add_library(kvactor_fuzzed_protos STATIC EXCLUDE_FROM_ALL ${protos})
set_target_properties(kvactor_fuzzed_protos PROPERTIES UNITY_BUILD ON)
target_compile_options(kvactor_fuzzed_protos PRIVATE -O0 -fno-sanitize=address,undefined)
target_link_libraries(kvactor_fuzzed_protos PUBLIC kvactor_fuzz_flags)
target_link_libraries(kvactor_fuzzed PUBLIC kvactor_fuzzed_protos)

foreach(name IN LISTS fuzzers)
  add_executable(${name}_fuzz EXCLUDE_FROM_ALL ${name}_fuzz.cpp)
  target_link_libraries(${name}_fuzz PRIVATE kvactor_fuzzed)
  kvactor_use_precompiled(${name}_fuzz kvactor_fuzz_headers)
  target_link_options(${name}_fuzz PRIVATE -fsanitize=fuzzer)
endforeach()
