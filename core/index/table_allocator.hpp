#pragma once

#include <cstddef>

namespace kvactor::core {

/// Large tables get mappings of their own, on huge pages where the system has them: a lookup among
/// millions of keys otherwise spends most of its time walking page tables. They also go back to
/// the system when freed, whatever the host's allocator would do.
void* allocate_table(std::size_t size_bytes);
void free_table(void* table, std::size_t size_bytes) noexcept;

template <class T>
struct TableAllocator {
  using value_type = T;  // NOLINT(readability-identifier-naming): the standard's name

  TableAllocator() = default;
  template <class U>
  TableAllocator(const TableAllocator<U>& /*other*/) noexcept {}

  T* allocate(std::size_t count) { return static_cast<T*>(allocate_table(count * sizeof(T))); }
  void deallocate(T* table, std::size_t count) noexcept { free_table(table, count * sizeof(T)); }

  friend bool operator==(const TableAllocator&, const TableAllocator&) = default;
};

}  // namespace kvactor::core
