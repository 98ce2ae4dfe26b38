find_package(Catch2 REQUIRED)

if(Catch2_VERSION_MAJOR GREATER_EQUAL 3)
  add_library(kvactor_test_main INTERFACE)
  target_link_libraries(kvactor_test_main INTERFACE Catch2::Catch2WithMain)
else()
  kvactor_library(test_main SOURCES support/main.cpp LINK Catch2::Catch2)
  target_compile_options(kvactor_test_main PRIVATE -O0)
endif()

# kvactor_test(NAME SOURCES file... LINK target...): a Catch2 program, NAME_tests, run by CTest.
function(kvactor_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_executable(${name}_tests ${arg_SOURCES})
  target_link_libraries(${name}_tests PRIVATE kvactor_test_main ${arg_LINK})
  # Test bodies are large and run once: optimising them fully costs more time than it saves.
  target_compile_options(${name}_tests PRIVATE -O1)
  add_test(NAME ${name} COMMAND ${name}_tests)
  set_tests_properties(${name} PROPERTIES TIMEOUT 600)
endfunction()

add_subdirectory(core)
add_subdirectory(backends)
add_subdirectory(config)
add_subdirectory(runtime)
add_subdirectory(package)
if(KVACTOR_BUILD_CLI)
  add_subdirectory(cli)
endif()
