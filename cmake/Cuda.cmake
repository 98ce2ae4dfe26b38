# Sets KVACTOR_HAS_CUDA, and enables the CUDA language if the toolkit is there.

set(KVACTOR_CUDA AUTO CACHE STRING "Serve GPU memory: ON, OFF, or AUTO to if nvcc 12 or later is found")
set(KVACTOR_HAS_CUDA OFF)
if(NOT KVACTOR_CUDA)
  return()
endif()

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(NOT CUDAToolkit_FOUND OR NOT TARGET CUDA::cudart_static)
  if(NOT KVACTOR_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "KVACTOR_CUDA is on, but no working nvcc 12 or later was found")
  endif()
  message(STATUS "No CUDA Toolkit 12 or later: building for CPU memory only")
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Code for each data-centre generation, and PTX that the driver compiles for any later one.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real 120-real)
  endif()
endif()
enable_language(CUDA)
# CMake before 3.25.2 does not know that nvcc has C++20.
if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
# Each target names the runtime that it wants: tests have one of their own.
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
set(KVACTOR_HAS_CUDA ON)
