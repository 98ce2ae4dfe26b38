#pragma once

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "core/disk/format.hpp"

// A cluster's records and the store's markers are rows of numbers that end in a checksum.

namespace kvactor::core::disk {

/// Every field that is not a text.
using Word = std::uint64_t;

inline Word checksum_of(std::string_view bytes) {
  return checksum(std::as_bytes(std::span(bytes)));
}

inline void put(std::string& bytes, std::initializer_list<Word> words) {
  bytes.append(reinterpret_cast<const char*>(words.begin()), words.size() * sizeof(Word));
}

inline std::string sealed(std::string bytes) {
  put(bytes, {checksum_of(bytes)});
  return bytes;
}

/// Reads fields from the front of a record. Fields past the record's end are 0, and so are all the
/// fields of a record whose checksum is wrong.
class FieldReader {
 public:
  explicit FieldReader(std::string_view record) : rest_(record) {
    const std::string_view fields = text(record.size() - sizeof(Word));
    is_sound_ = word() == checksum_of(fields) && is_sound_;
    rest_ = is_sound_ ? fields : std::string_view();
  }

  [[nodiscard]] bool is_sound() const { return is_sound_; }
  [[nodiscard]] bool has_more() const { return is_sound_ && !rest_.empty(); }

  std::string_view text(Word size) {
    is_sound_ = is_sound_ && size <= rest_.size();
    if (!is_sound_) return {};
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }

  Word word() {
    Word value = 0;
    const std::string_view bytes = text(sizeof value);
    if (is_sound_) std::memcpy(&value, bytes.data(), sizeof value);
    return value;
  }

 private:
  std::string_view rest_;
  bool is_sound_ = true;
};

}  // namespace kvactor::core::disk
