# Someone else's project, which builds kvactor as a part of itself. subproject.sh configures it.
cmake_minimum_required(VERSION 3.25)
project(parent LANGUAGES CXX)
include(CTest)
include(GNUInstallDirs)

# Names that a project may well have of its own.
foreach(module Cuda Dependencies Install Protobuf Targets)
  file(WRITE ${PROJECT_BINARY_DIR}/modules/${module}.cmake
       "message(FATAL_ERROR \"kvactor included its parent's ${module}.cmake\")")
endforeach()
list(APPEND CMAKE_MODULE_PATH ${PROJECT_BINARY_DIR}/modules)

# settings(OUT): all that decides how this project's own targets are built and packed.
function(settings out)
  get_cmake_property(names VARIABLES)
  list(FILTER names INCLUDE REGEX
       "^(BUILD_|CPACK_|CMAKE_(BUILD_TYPE|CXX_(FLAGS|STANDARD$|VISIBILITY)|.*_LINKER_FLAGS|MODULE_PATH|POSITION|PROJECT_|.*_OUTPUT_DIRECTORY))")
  list(REMOVE_DUPLICATES names)
  foreach(name IN LISTS names)
    string(APPEND found "${name}=${${name}}\n")
  endforeach()
  foreach(name COMPILE_DEFINITIONS COMPILE_OPTIONS INCLUDE_DIRECTORIES LINK_OPTIONS)
    get_directory_property(value ${name})
    string(APPEND found "${name}=${value}\n")
  endforeach()
  set(${out} "${found}" PARENT_SCOPE)
endfunction()

# check_targets(FOLDER): it and those below it define only libraries, named as kvactor's.
function(check_targets folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type STREQUAL EXECUTABLE OR NOT target MATCHES ^kvactor OR target MATCHES "bench|test")
      message(SEND_ERROR "kvactor gives its parent the target ${target}")
    endif()
  endforeach()
  get_directory_property(folders DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(below IN LISTS folders)
    check_targets(${below})
  endforeach()
endfunction()

settings(before)
include(FetchContent)
FetchContent_Declare(kvactor GIT_REPOSITORY ${KVACTOR_URL} GIT_TAG ${KVACTOR_COMMIT})
FetchContent_MakeAvailable(kvactor)
settings(after)

if(NOT before STREQUAL after)
  message(SEND_ERROR "kvactor changed its parent's settings from\n${before}to\n${after}")
endif()
check_targets(${kvactor_SOURCE_DIR})

add_executable(consumer ../consumer/main.cpp)
target_link_libraries(consumer PRIVATE kvactor::kvactor)
install(TARGETS consumer)
