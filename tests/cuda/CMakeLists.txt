if(NOT KVACTOR_HAS_CUDA)
  add_test(NAME gpu COMMAND ${CMAKE_COMMAND} -E echo "skipped: this build has no CUDA Toolkit")
  set_tests_properties(gpu PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
  return()
endif()

# Cases that hold on any GPU, real or not.
add_library(kvactor_gpu_cases OBJECT
  checksum_test.cpp gds_round_trip_test.cpp layout_test.cpp ordering_test.cpp peer_test.cpp
  tair_test.cpp)
target_link_libraries(kvactor_gpu_cases PRIVATE kvactor_test_main kvactor_tair)
kvactor_bundle(kvactor_gpu_cases)
kvactor_use_precompiled(kvactor_gpu_cases ${kvactor_headers})

# The stand-in's objects come before every archive, so the real runtime and kernel are left out. A
# call that it lacks pulls the real runtime in, and fails the link with duplicate symbols.
kvactor_test(gpu
  SOURCES
    stand_in/contexts.cpp stand_in/control.cpp stand_in/copies.cpp stand_in/cufile.cpp
    stand_in/memory.cpp stand_in/streams.cpp direct_reader_test.cpp fault_test.cpp
    gds_promise_test.cpp gds_test.cpp keeper_test.cpp numa_test.cpp pinning_test.cpp resource_test.cpp
  LINK kvactor_gpu_cases kvactor_test_cluster)
target_link_options(gpu_tests PRIVATE LINKER:--wrap=dlopen LINKER:--wrap=dlsym)

find_path(KVACTOR_CUFILE_INCLUDE_DIR cufile.h HINTS ${CUDAToolkit_INCLUDE_DIRS}
          DOC "The folder of NVIDIA's cufile.h, to check kvactor's declarations against")
if(KVACTOR_CUFILE_INCLUDE_DIR)
  kvactor_library(cufile_api_check SOURCES cufile_api_check.cpp LINK CUDA::toolkit)
  target_include_directories(kvactor_cufile_api_check SYSTEM PRIVATE ${KVACTOR_CUFILE_INCLUDE_DIR})
else()
  message(STATUS "No cufile.h: kvactor's declarations of cuFile are not checked")
endif()

kvactor_test(gpu_device SOURCES real_platform.cpp LINK kvactor_gpu_cases kvactor_runtime)
set_tests_properties(gpu_device PROPERTIES SKIP_RETURN_CODE 77)
