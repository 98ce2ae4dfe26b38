cmake_minimum_required(VERSION 3.25)
project(kvactor VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "An embedded, actor-based KV-cache runtime for LLM serving")

option(KVACTOR_BUILD_CLI "Build the kvactor program" ${PROJECT_IS_TOP_LEVEL})
option(KVACTOR_BUILD_TESTS "Build the tests and the examples" ${PROJECT_IS_TOP_LEVEL})
option(KVACTOR_WERROR "Treat compiler warnings as errors" OFF)
set(KVACTOR_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Targets)
include(Dependencies)
include(Protobuf)
include(Cuda)

# In the order of their includes: each folder may use only those above it.
add_subdirectory(core)
add_subdirectory(backends)
add_subdirectory(cuda)
add_subdirectory(messages)
add_subdirectory(actors)
add_subdirectory(runtime)
add_subdirectory(tair)

if(KVACTOR_BUILD_CLI)
  add_subdirectory(bench)
  add_subdirectory(cli)
endif()
include(Install)
if(KVACTOR_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
