#pragma once

#include <cstdint>

#include "cuda/scatter.hpp"

// The CRC32C kernel: a warp for each piece. Its body also compiles for the host, where tests run it
// for every lane.
//
// A CRC is linear: it is the sum, modulo its polynomial, of each word times x to the number of bits
// from that word's start to the piece's end. So each lane sums every 32nd word, which lets the warp
// read 128 neighbouring bytes at a time, and the lanes' shares are xored. As in the CRC itself, bit
// 31 stands for x^0.

namespace kvactor::cuda {

struct ChecksumEntry {
  /// A device address, and a multiple of 4.
  const unsigned char* data;
  /// At least 1.
  std::uint32_t size_bytes;
  /// The kernel's result.
  std::uint32_t checksum;
};

/// Few blocks, as for the scatter kernel: more would take multiprocessors from the model.
inline constexpr unsigned checksum_blocks = 8;
inline constexpr unsigned checksum_block_threads = 512;

/// For `cudaLaunchKernel`. Its arguments are `ChecksumEntry* table` and `unsigned count`.
const void* checksum_kernel();

KVACTOR_HOST_DEVICE constexpr std::uint32_t times_x(std::uint32_t value, unsigned power) {
  constexpr std::uint32_t castagnoli = 0x82F63B78;
  for (; power != 0; --power) value = (value >> 1U) ^ ((value & 1U) != 0 ? castagnoli : 0);
  return value;
}

KVACTOR_HOST_DEVICE constexpr std::uint32_t multiply(std::uint32_t one, std::uint32_t other) {
  std::uint32_t product = 0;
  for (; one != 0; one <<= 1U, other = times_x(other, 1)) {
    if ((one >> 31U) != 0) product ^= other;
  }
  return product;
}

/// Lookup tables, which each block of threads builds in shared memory. They are plain arrays
/// because device code cannot index a `std::array`.
struct ChecksumTables {
  /// Byte `i` of a sum, moved past one word of every lane.
  std::uint32_t past_row[4][256];
  /// The low byte of a sum, moved past one byte.
  std::uint32_t past_byte[256];
};

/// Fills this thread's share of the tables. Each of a block's `threads` calls it first.
KVACTOR_HOST_DEVICE inline void fill_tables(ChecksumTables& tables, unsigned thread,
                                            unsigned threads) {
  constexpr std::uint32_t row = times_x(1U << 31U, 32 * warp_threads);
  for (unsigned value = thread; value < 256; value += threads) {
    tables.past_byte[value] = times_x(value, 8);
    for (unsigned i = 0; i < 4; ++i) tables.past_row[i][value] = multiply(value << (8 * i), row);
  }
}

/// Returns one lane's share of a piece's CRC32C, which is the xor of the shares of the warp's
/// lanes. No byte past the piece is read.
KVACTOR_HOST_DEVICE inline std::uint32_t checksum_share(const ChecksumTables& tables,
                                                        const unsigned char* data,
                                                        std::uint32_t size_bytes, unsigned lane) {
  constexpr std::uint32_t row_bytes = 4 * warp_threads;
  const auto past_row = [&tables](std::uint32_t sum) {
    return tables.past_row[0][sum & 0xFFU] ^ tables.past_row[1][(sum >> 8U) & 0xFFU] ^
           tables.past_row[2][(sum >> 16U) & 0xFFU] ^ tables.past_row[3][sum >> 24U];
  };
  const auto word_at = [=](std::uint32_t at) {
    if (at + 4 <= size_bytes) return *reinterpret_cast<const std::uint32_t*>(data + at);
    std::uint32_t word = 0;
    for (std::uint32_t i = 0; at + i < size_bytes; ++i) {
      word |= std::uint32_t{data[at + i]} << (8 * i);
    }
    return word;
  };

  // The initial value and the final xor are both lane 0's.
  const std::uint32_t inverted = lane == 0 ? ~0U : 0;
  std::uint32_t at = 4 * lane;
  if (at >= size_bytes) return 0;
  std::uint32_t sum = inverted ^ word_at(at);
  // Four reads are under way at a time.
  for (; at + 4 * row_bytes + 4 <= size_bytes; at += 4 * row_bytes) {
    const auto* words = reinterpret_cast<const std::uint32_t*>(data + at);
    const std::uint32_t first = words[warp_threads];
    const std::uint32_t second = words[2 * warp_threads];
    const std::uint32_t third = words[3 * warp_threads];
    const std::uint32_t fourth = words[4 * warp_threads];
    sum = past_row(past_row(past_row(past_row(sum) ^ first) ^ second) ^ third) ^ fourth;
  }
  for (; at + row_bytes < size_bytes; at += row_bytes)
    sum = past_row(sum) ^ word_at(at + row_bytes);
  for (; at < size_bytes; ++at) sum = (sum >> 8U) ^ tables.past_byte[sum & 0xFFU];
  return sum ^ inverted;
}

}  // namespace kvactor::cuda
