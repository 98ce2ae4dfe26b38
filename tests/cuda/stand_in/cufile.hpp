#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <sys/types.h>

// A stand-in for libcufile.so.0, which reads real files into the stand-in's GPU memory. The test
// program is linked so that its `dlopen` and `dlsym` find it. Every case starts with a new one.

namespace kvactor::test::stand_in {

/// A test may use it while no read is under way.
struct CuFileLibrary {
  bool is_missing = false;
  std::string missing_symbol;
  /// What these calls return.
  int driver_open_code = 0;
  int handle_register_code = 0;
  int buffer_register_code = 0;
  /// The most that one read gives.
  std::size_t short_read_bytes = ~std::size_t{0};
  /// Runs first in each read, on the reader's thread and under no lock, so it may block. A value
  /// is returned in place of reading.
  std::function<std::optional<ssize_t>()> on_read;

  std::size_t loads = 0;
  std::size_t registrations = 0;
  /// The size that each read asked for.
  std::vector<std::size_t> reads;
  std::size_t bytes_read = 0;
};

CuFileLibrary& cufile();
/// How many files are registered now.
std::size_t cufile_handles();

}  // namespace kvactor::test::stand_in
