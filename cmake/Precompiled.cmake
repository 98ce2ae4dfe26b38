# precompiled.hpp is compiled once for each set of flags, and the targets with those flags share the
# result. A target or a source with an -O option of its own must do without it.

set(kvactor_precompiled_libraries absl::flat_hash_map fmt::fmt nlohmann_json::nlohmann_json)

# CMake's own options for Clang have absolute paths that ccache does not rewrite, so clones would
# share no results. These also make the result valid after the clone that made it is gone.
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  set(CMAKE_CXX_COMPILE_OPTIONS_CREATE_PCH
      -x c++-header -include ${CMAKE_CURRENT_LIST_DIR}/precompiled.hpp
      -Xclang -fno-pch-timestamp -Xclang -fmodules-embed-all-files)
  set(CMAKE_CXX_COMPILE_OPTIONS_USE_PCH -include-pch <PCH_FILE>)
endif()

# kvactor_precompile(HEADERS [option...]): a target that precompiles the headers, with this folder's
# flags and these options.
function(kvactor_precompile headers)
  set(empty ${CMAKE_CURRENT_BINARY_DIR}/${headers}.cpp)
  file(CONFIGURE OUTPUT ${empty} CONTENT "")
  add_library(${headers} OBJECT EXCLUDE_FROM_ALL ${empty})
  target_compile_options(${headers} PRIVATE ${ARGN})
  target_include_directories(${headers} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${headers} PRIVATE ${kvactor_precompiled_libraries})
  target_precompile_headers(${headers} PRIVATE [["cmake/precompiled.hpp"]])
endfunction()

# kvactor_use_precompiled(TARGET HEADERS): the target's C++ sources start from those headers.
function(kvactor_use_precompiled target headers)
  target_precompile_headers(${target} REUSE_FROM ${headers})
  target_link_libraries(${target} PRIVATE ${kvactor_precompiled_libraries})
  # A program's sources would get -fPIE, which does not match the headers' -fPIC.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fPIC>)
endfunction()
