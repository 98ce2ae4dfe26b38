#pragma once

#include <new>
#include <utility>

namespace kvactor::detail {

/// A `T` in every respect, as a member of a struct that callers write in braces.
///
/// Inside a `co_await` expression, g++ 12 builds each member of such a struct, copies it bit by
/// bit, and destroys both. With a plain string or vector, `co_await cache.load(keys, pages,
/// {.timeout = 1s})` would free memory twice. This type notices that it is such a copy, and then
/// frees nothing.
template <class T>
class Field : public T {
 public:
  using T::T;
  using T::operator=;

  Field() = default;
  Field(T value) noexcept : T(std::move(value)) {}
  Field(const Field& other) : T(other) {}
  Field(Field&& other) noexcept : T(std::move(other)) {}
  Field& operator=(const Field& other) {
    if (this != &other) T::operator=(other);
    return *this;
  }
  Field& operator=(Field&& other) noexcept {
    T::operator=(std::move(other));
    return *this;
  }
  ~Field() {
    if (built_at_ != this) new (static_cast<T*>(this)) T();
  }

 private:
  const Field* built_at_ = this;
};

}  // namespace kvactor::detail
