// What the C++ snippets of the documentation use without declaring it. test_code.py compiles each
// snippet as a member function of a class that derives from this one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kvactor/kvactor.hpp"

namespace kvactor::docs {

struct Surroundings {
  struct Request {
    std::uint64_t id = 0;
  };
  /// `kernel<<<a>>>(b)` is compiled as `kernel(a)(b)`.
  using Launch = void (*)(std::uint32_t layer);

  static Launch attend(int grid, int block, std::size_t shared_bytes, Stream stream);
  static void apply(const BlockEvent& event);
  static void forget_all();
  static void prefill_from(std::size_t token);
  static void recompute();
  static void report(const std::string& message);
  static void send_to_workers(const std::string& token, std::span<const Key> keys);
  static void serve_requests();

  Runtime runtime;
  Cache cache;
  Request request;
  std::vector<std::int32_t> tokens;
  std::vector<Key> keys;
  std::string token;
  Buffers buffers;
  std::vector<Region> regions;
  std::span<const std::int64_t> block_ids;
  void* layer_base = nullptr;
  std::size_t page_bytes = 0;
  std::size_t page_count = 0;
  std::uint32_t layers = 0;
  Stream stream = nullptr;
  int grid = 0;
  int block = 0;
};

}  // namespace kvactor::docs
