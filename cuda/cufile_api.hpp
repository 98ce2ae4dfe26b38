#pragma once

#include <cstddef>

#include <sys/types.h>

// The part of cuFile's binary interface that kvactor uses, so that the build needs no cuFile
// headers. tests/cuda/cufile_api_check.cpp compares it with NVIDIA's header.

namespace kvactor::cuda::cufile {

inline constexpr const char* library_name = "libcufile.so.0";

inline constexpr int success = 0;
inline constexpr int driver_already_open = 5026;
inline constexpr int descriptor_is_fd = 1;

struct Error {
  int code = success;
  int cuda_code = 0;
};

struct Description {
  int type = descriptor_is_fd;
  union {
    int fd;
    void* other;
  } file{};
  const void* file_system = nullptr;
};

using Handle = void*;

struct Api {
  Error (*driver_open)() = nullptr;
  Error (*handle_register)(Handle*, Description*) = nullptr;
  void (*handle_deregister)(Handle) = nullptr;
  Error (*buffer_register)(const void* base, std::size_t size_bytes, int flags) = nullptr;
  Error (*buffer_deregister)(const void* base) = nullptr;
  /// Gives the bytes read, -1 with `errno`, or a code negated.
  ssize_t (*read)(Handle, void* base, std::size_t size_bytes, off_t file_offset,
                  off_t buffer_offset) = nullptr;
};

}  // namespace kvactor::cuda::cufile
