# An instrumented library cannot be linked into a plain program, and is not what gets installed.
if(KVACTOR_SANITIZE OR NOT KVACTOR_INSTALL)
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

add_test(NAME package_subproject COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/subproject.sh)
set_tests_properties(package_subproject PROPERTIES TIMEOUT 300 ENVIRONMENT "${tools}")

if(PROJECT_IS_TOP_LEVEL AND TARGET kvactor_cli)
  add_test(NAME package_deb COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/deb.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(package_deb PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77
                                              ENVIRONMENT "${tools};CPACK=${CMAKE_CPACK_COMMAND}")
endif()

# Never built here: it gives the consumer a compile command, for clang-tidy and editors.
add_library(kvactor_consumer OBJECT EXCLUDE_FROM_ALL consumer/main.cpp)
target_link_libraries(kvactor_consumer PRIVATE kvactor::kvactor)
