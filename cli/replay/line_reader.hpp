#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <streambuf>
#include <string>
#include <string_view>

#include "kvactor/units.hpp"

namespace kvactor::cli {

/// Splits text into lines, however it was saved: UTF-8, UTF-16 or a code page, with or without byte
/// order marks, and with LF, CRLF or CR.
///
/// Everything that matters in a trace is ASCII, so other characters, and NUL, come out as '?'.
class LineReader {
 public:
  static constexpr std::size_t max_line_bytes = 16_MiB;

  /// Throws `BadInput` if the input is compressed.
  explicit LineReader(std::streambuf& input);

  /// Valid until the next call. Throws `BadInput` as soon as a line passes the limit.
  std::optional<std::string_view> next();

  /// That of the latest line, from 1.
  [[nodiscard]] std::size_t line_number() const noexcept { return line_number_; }

 private:
  enum class Encoding : std::uint8_t { bytes, utf16_little, utf16_big };

  int next_byte();
  int next_unit();

  std::streambuf& input_;
  /// The bytes that were read to tell the encoding, and have yet to be decoded.
  std::string head_;
  Encoding encoding_ = Encoding::bytes;
  std::string line_;
  std::size_t line_number_ = 0;
  bool after_carriage_return_ = false;
};

}  // namespace kvactor::cli
