# The interpreter is not instrumented, so ThreadSanitizer could not follow its locks.
if(NOT KVACTOR_BUILD_PYTHON OR KVACTOR_SANITIZE MATCHES thread)
  return()
endif()

set(environment PYTHONPATH=${PROJECT_BINARY_DIR}/python PYTHONDONTWRITEBYTECODE=1)
if(KVACTOR_SANITIZE MATCHES address)
  # ASan must be loaded first, and must find the C++ library then, to intercept exceptions.
  list(APPEND environment LD_PRELOAD=${asan_library}:libstdc++.so.6)
  list(APPEND environment PYTHONMALLOC=malloc)
  # The interpreter does not free everything when it exits.
  set(more_options ASAN_OPTIONS=string_append::detect_leaks=0)
endif()

set(selection "")
if(NOT KVACTOR_BUILD_CLI)
  set(selection --ignore=${CMAKE_CURRENT_SOURCE_DIR}/test_command.py)
endif()

add_test(NAME python COMMAND ${Python_EXECUTABLE} -m pytest -q ${selection} ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(python PROPERTIES TIMEOUT 600 ENVIRONMENT "${environment}"
                                       ENVIRONMENT_MODIFICATION "${more_options}")
kvactor_start_first(python)
