# The snippets are the same under a sanitizer, and what they run is tested there by others.
if(NOT KVACTOR_BUILD_PYTHON OR NOT KVACTOR_BUILD_CLI OR KVACTOR_SANITIZE)
  return()
endif()

set(environment BUILD_DIR=${PROJECT_BINARY_DIR} CXX=${CMAKE_CXX_COMPILER}
                PYTHONPATH=${PROJECT_BINARY_DIR}/python PYTHONDONTWRITEBYTECODE=1)
add_test(NAME docs COMMAND ${Python_EXECUTABLE} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(docs PROPERTIES TIMEOUT 600 ENVIRONMENT "${environment}")
