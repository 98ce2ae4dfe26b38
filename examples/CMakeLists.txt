# Each example checks what it shows, and so is a test too.
foreach(name serving_loop overload prefill_decode)
  add_executable(example_${name} ${name}.cpp)
  target_link_libraries(example_${name} PRIVATE kvactor::kvactor)
  add_test(NAME example_${name} COMMAND example_${name})
  set_tests_properties(example_${name} PROPERTIES TIMEOUT 600)
endforeach()

add_subdirectory(tair)
add_test(NAME example_tair_engine COMMAND example_tair_engine)
set_tests_properties(example_tair_engine PROPERTIES TIMEOUT 600)

if(KVACTOR_HAS_CUDA)
  add_executable(example_gpu_overlap gpu_overlap.cu)
  target_link_libraries(example_gpu_overlap PRIVATE kvactor::kvactor CUDA::cudart_static)
  # nvcc's own host compiler may be another one, with another sanitizer runtime than the library's.
  set_target_properties(example_gpu_overlap PROPERTIES LINKER_LANGUAGE CXX)
  add_test(NAME example_gpu_overlap COMMAND example_gpu_overlap)
  set_tests_properties(example_gpu_overlap PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endif()
