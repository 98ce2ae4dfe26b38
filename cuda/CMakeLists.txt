if(NOT KVACTOR_HAS_CUDA)
  kvactor_library(cuda SOURCES absent.cpp LINK kvactor_core)
  return()
endif()

# The runtime is linked statically, and opens the driver only on its first call. So the library loads
# on any host, and clashes with no copy of CUDA that the engine brings.
kvactor_library(cuda_kernel SOURCES checksum.cu scatter.cu LINK CUDA::cudart_static)

kvactor_library(cuda
  SOURCES
    address_check.cpp checksum_stream.cpp copy_stream.cpp cufile.cpp direct_reader.cpp dma_batch.cpp
    driver.cpp event.cpp gpus.cpp host_pools.cpp pinned_pool.cpp
  LINK kvactor_backends kvactor_cuda_kernel ${CMAKE_DL_LIBS})
