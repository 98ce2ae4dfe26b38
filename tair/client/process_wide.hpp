#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "backends/process/fork.hpp"
#include "kvactor/result.hpp"

namespace kvactor::tair {

/// Returns this process's shared `T` of that name, and calls `make` if nobody holds one. A forked
/// child starts with none.
template <class T, class Make>
Result<std::shared_ptr<T>> process_wide(const std::string& name, Make make) {
  struct Table {
    backends::ForkDetector fork_detector;
    std::mutex mutex;
    std::map<std::string, std::weak_ptr<T>> entries;
    /// Keeps the parent's table reachable, for leak checkers.
    Table* inherited = nullptr;
  };
  // Never destroyed, since clients may be made or dropped while the host exits.
  static std::atomic<Table*> current{nullptr};

  Table* table = current.load();
  if (table == nullptr || table->fork_detector.is_inherited()) {
    auto fresh = std::make_unique<Table>();
    fresh->inherited = table;
    if (current.compare_exchange_strong(table, fresh.get())) table = fresh.release();
  }
  const std::lock_guard lock(table->mutex);
  std::erase_if(table->entries, [](const auto& entry) { return entry.second.expired(); });
  if (std::shared_ptr<T> known = table->entries[name].lock()) return known;
  Result<std::shared_ptr<T>> made = make();
  table->entries[name] = *made;
  return made;
}

}  // namespace kvactor::tair
