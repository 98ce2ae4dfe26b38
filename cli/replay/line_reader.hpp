#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <streambuf>
#include <string>
#include <string_view>

#include "kvactor/units.hpp"

namespace kvactor::cli {

/// Splits a trace into lines of UTF-8. The trace is UTF-8 or UTF-16, with or without byte order
/// marks, and its lines end in LF, CRLF or CR.
///
/// Everything that matters in a trace is ASCII, so a NUL or a byte that is not UTF-8 becomes '?'.
class LineReader {
 public:
  static constexpr std::size_t max_line_bytes = 16_MiB;

  /// Throws `BadInput` if the input is compressed.
  explicit LineReader(std::streambuf& input);

  /// Valid until the next call. Throws `BadInput` for damaged UTF-16, and as soon as a line
  /// passes the limit.
  std::optional<std::string_view> next();

  /// The number of the latest line, from 1.
  [[nodiscard]] std::size_t line_number() const noexcept { return line_number_; }

 private:
  enum class Encoding : std::uint8_t { utf8, utf16_little, utf16_big };

  int next_byte();
  /// The next code unit: one byte of UTF-8, or two of UTF-16.
  int next_unit();
  std::string_view decode_line();

  std::streambuf& input_;
  /// The bytes that were read to tell the encoding, and have yet to be decoded.
  std::string head_;
  Encoding encoding_ = Encoding::utf8;
  std::u16string units_;
  std::string line_;
  std::size_t line_number_ = 0;
  bool after_carriage_return_ = false;
};

}  // namespace kvactor::cli
