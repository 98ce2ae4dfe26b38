#pragma once

#include <cstddef>
#include <cstdint>

// The gather/scatter kernel: many small copies in one launch. Its body also compiles for the host,
// where tests run it for every thread.

#ifdef __CUDACC__
#define KVACTOR_HOST_DEVICE __host__ __device__
#else
#define KVACTOR_HOST_DEVICE
#endif

namespace kvactor::cuda {

/// Both addresses are as the GPU sees them.
struct ScatterEntry {
  unsigned char* to;
  const unsigned char* from;
  std::size_t size_bytes;
};

/// A few blocks saturate the link, and more would only take multiprocessors from the model.
inline constexpr unsigned scatter_blocks = 4;
inline constexpr unsigned scatter_block_threads = 512;
inline constexpr unsigned warp_threads = 32;

/// For `cudaLaunchKernel`. Its arguments are `const ScatterEntry* table` and `unsigned count`.
const void* scatter_kernel();

struct alignas(16) Word {
  std::uint64_t low;
  std::uint64_t high;
};

/// One thread's share of a warp's copy. It has four reads under way at a time, since a read from
/// host memory takes as long as moving tens of kilobytes.
template <class Unit>
KVACTOR_HOST_DEVICE inline void copy_units(Unit* to, const Unit* from, std::size_t count,
                                           unsigned lane) {
  constexpr std::size_t step = warp_threads;
  std::size_t at = lane;
  for (; at + 3 * step < count; at += 4 * step) {
    const Unit first = from[at];
    const Unit second = from[at + step];
    const Unit third = from[at + 2 * step];
    const Unit fourth = from[at + 3 * step];
    to[at] = first;
    to[at + step] = second;
    to[at + 2 * step] = third;
    to[at + 3 * step] = fourth;
  }
  for (; at < count; at += step) to[at] = from[at];
}

/// The work of one of the kernel's `threads`. Each entry is copied by one warp.
KVACTOR_HOST_DEVICE inline void scatter(const ScatterEntry* table, unsigned count, unsigned thread,
                                        unsigned threads) {
  const unsigned lane = thread % warp_threads;
  for (unsigned index = thread / warp_threads; index < count; index += threads / warp_threads) {
    const ScatterEntry entry = table[index];
    const auto to = reinterpret_cast<std::uintptr_t>(entry.to);
    const auto from = reinterpret_cast<std::uintptr_t>(entry.from);

    // Words, where both ends reach a word's boundary together.
    std::size_t head = (0 - to) % sizeof(Word);
    if ((to - from) % sizeof(Word) != 0 || head > entry.size_bytes) head = entry.size_bytes;
    const std::size_t words = (entry.size_bytes - head) / sizeof(Word);
    const std::size_t tail = head + words * sizeof(Word);

    copy_units(entry.to, entry.from, head, lane);
    copy_units(reinterpret_cast<Word*>(entry.to + head),
               reinterpret_cast<const Word*>(entry.from + head), words, lane);
    copy_units(entry.to + tail, entry.from + tail, entry.size_bytes - tail, lane);
  }
}

}  // namespace kvactor::cuda
