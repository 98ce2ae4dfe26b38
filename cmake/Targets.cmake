# How every target of the project is compiled.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(flags -Wall -Wextra -Wpedantic -Wshadow)
if(KVACTOR_WERROR)
  list(APPEND flags -Werror)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # GCC collects its garbage from 1 GB on, and not from 256 MB, which most bundles pass.
  list(APPEND flags --param=ggc-min-heapsize=524288)
endif()
if(KVACTOR_SANITIZE)
  list(APPEND flags -fsanitize=${KVACTOR_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${KVACTOR_SANITIZE})
endif()
if(KVACTOR_SANITIZE MATCHES address AND KVACTOR_BUILD_PYTHON)
  # Python preloads ASan, and so do the programs that it starts, which must not have a second copy.
  set(asan_name libasan.so)
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    set(asan_name libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so)
    add_link_options(-shared-libasan)
  endif()
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${asan_name}
                  OUTPUT_VARIABLE asan_library OUTPUT_STRIP_TRAILING_WHITESPACE)
  cmake_path(GET asan_library PARENT_PATH CMAKE_BUILD_RPATH)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${flags}>")

# The precompiled headers for this folder's targets. The tests have their own.
set(kvactor_headers kvactor_library_headers)
kvactor_precompile(${kvactor_headers})

# Optimising instrumented code takes long. Under ASan it repays only in these libraries, where the
# tests spend their time.
set(kvactor_hot_libraries "")
if(KVACTOR_SANITIZE MATCHES address)
  set(kvactor_hot_libraries core backends messages actors operations runtime)
  kvactor_precompile(kvactor_hot_headers -O1)
  # Most of the rest of the time would go into the best choice of instructions and registers.
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:SHELL:-mllvm -fast-isel -mllvm -optimize-regalloc=0>")
  endif()
endif()

# kvactor_library(NAME SOURCES file... [LINK target...]): an internal static library, kvactor_NAME.
function(kvactor_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_library(kvactor_${name} STATIC ${arg_SOURCES})
  target_include_directories(kvactor_${name} PUBLIC ${PROJECT_SOURCE_DIR}
                                                    ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(kvactor_${name} PUBLIC ${arg_LINK})
  kvactor_bundle(kvactor_${name})
  if(name IN_LIST kvactor_hot_libraries)
    target_compile_options(kvactor_${name} PRIVATE -O1)
    kvactor_use_precompiled(kvactor_${name} kvactor_hot_headers)
    # Of the copies of a template, a program keeps the first that it is linked with. That should be
    # this library's, and not a test's unoptimised one.
    set(first LINKER:--whole-archive,$<TARGET_FILE:kvactor_${name}>,--no-whole-archive)
    target_link_options(kvactor_${name} INTERFACE
                        "$<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:${first}>")
  else()
    kvactor_use_precompiled(kvactor_${name} ${kvactor_headers})
  endif()
endfunction()
