#include "core/index/table_allocator.hpp"

#include <cstdint>
#include <new>

#include <sys/mman.h>

#include "core/pool/geometry.hpp"

namespace kvactor::core {
namespace {

constexpr std::size_t mapped_from_bytes = 128_KiB;

/// A table that nearly fills its last huge page takes all of it.
std::size_t mapped_bytes(std::size_t size_bytes) {
  const std::size_t whole = round_up(size_bytes, huge_page_bytes);
  return whole - size_bytes <= size_bytes / 3 ? whole : round_up(size_bytes, huge_page_bytes / 32);
}

}  // namespace

void* allocate_table(std::size_t size_bytes) {
  if (size_bytes < mapped_from_bytes) return ::operator new(size_bytes);
  const std::size_t length = mapped_bytes(size_bytes);
  const std::size_t slack = length >= huge_page_bytes ? huge_page_bytes : 0;
  void* mapping =
      mmap(nullptr, length + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  if (slack == 0) return mapping;

  const auto address = reinterpret_cast<std::uintptr_t>(mapping);
  const std::size_t lead = round_up(address, huge_page_bytes) - address;
  std::byte* table = static_cast<std::byte*>(mapping) + lead;
  if (lead != 0) munmap(mapping, lead);
  munmap(table + length, slack - lead);
  madvise(table, length, MADV_HUGEPAGE);
  return table;
}

void free_table(void* table, std::size_t size_bytes) noexcept {
  if (size_bytes < mapped_from_bytes) {
    ::operator delete(table);
  } else {
    munmap(table, mapped_bytes(size_bytes));
  }
}

}  // namespace kvactor::core
