# Each example checks what it shows, and so is a test too.
foreach(name serving_loop overload)
  add_executable(example_${name} ${name}.cpp)
  target_link_libraries(example_${name} PRIVATE kvactor::kvactor)
  add_test(NAME example_${name} COMMAND example_${name})
  set_tests_properties(example_${name} PROPERTIES TIMEOUT 600)
endforeach()
