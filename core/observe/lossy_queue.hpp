#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <iterator>
#include <utility>
#include <vector>

namespace kvactor::core {

/// A queue that keeps the newest `capacity` values, and counts those that it drops.
template <class T>
struct LossyQueue {
  std::size_t capacity = 0;
  std::deque<T> values{};
  std::uint64_t lost = 0;

  void add(T value) noexcept try {
    values.push_back(std::move(value));
    if (values.size() <= capacity) return;
    values.pop_front();
    ++lost;
  } catch (const std::bad_alloc&) {
    ++lost;
  }

  [[nodiscard]] bool is_empty() const { return values.empty() && lost == 0; }

  /// Moves the contents out in constant time, so that a lock around this call holds up no writer.
  LossyQueue take() { return std::exchange(*this, {capacity}); }

  std::vector<T> list() && {
    return {std::make_move_iterator(values.begin()), std::make_move_iterator(values.end())};
  }
};

}  // namespace kvactor::core
