# An instrumented library cannot be linked into a plain program, and is not what gets installed.
if(KVACTOR_SANITIZE)
  return()
endif()

set(tools CMAKE=${CMAKE_COMMAND} CMAKE_GENERATOR=${CMAKE_GENERATOR} CXX=${CMAKE_CXX_COMPILER})
set(checks find_package pkg_config tair symbols headers)
if(TARGET kvactor_cli)
  list(APPEND checks program)
endif()
foreach(check IN LISTS checks)
  add_test(NAME package_${check}
           COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${check} ${PROJECT_BINARY_DIR})
  set_tests_properties(package_${check} PROPERTIES TIMEOUT 300 ENVIRONMENT "${tools}")
endforeach()

# Never built here: it gives the consumer a compile command, for clang-tidy and editors.
add_library(kvactor_consumer OBJECT EXCLUDE_FROM_ALL consumer/main.cpp)
target_link_libraries(kvactor_consumer PRIVATE kvactor::kvactor)
