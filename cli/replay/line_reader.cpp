#include "cli/replay/line_reader.hpp"

#include <iterator>

#include <fmt/format.h>
#include <utf8cpp/utf8.h>

#include "app/input/bad_input.hpp"

namespace kvactor::cli {
namespace {

constexpr int end_of_input = std::streambuf::traits_type::eof();
constexpr std::size_t head_bytes = 4;

bool is_compressed(std::string_view head) {
  // gzip, zstd, xz, bzip2 and zip.
  for (const std::string_view magic :
       {"\x1F\x8B", "\x28\xB5\x2F\xFD", "\3757zX", "BZh", "PK\3\4"}) {
    if (head.starts_with(magic)) return true;
  }
  return false;
}

}  // namespace

LineReader::LineReader(std::streambuf& input) : input_(input), head_(head_bytes, '\0') {
  head_.resize(static_cast<std::size_t>(input_.sgetn(head_.data(), head_bytes)));
  if (is_compressed(head_))
    throw app::BadInput("it is compressed: unpack it, or pipe it to `replay -`");
  if (head_.size() < 2) return;
  // A trace starts with a byte order mark or with an ASCII character. In UTF-16, one byte of that
  // character is zero, which no byte of JSON in UTF-8 ever is.
  if (head_.starts_with("\xFF\xFE") || (head_[0] != '\0' && head_[1] == '\0')) {
    encoding_ = Encoding::utf16_little;
  } else if (head_.starts_with("\xFE\xFF") || (head_[0] == '\0' && head_[1] != '\0')) {
    encoding_ = Encoding::utf16_big;
  }
}

std::optional<std::string_view> LineReader::next() {
  int unit = next_unit();
  if (after_carriage_return_ && unit == '\n') unit = next_unit();
  if (unit == end_of_input) return std::nullopt;

  ++line_number_;
  units_.clear();
  for (; unit != end_of_input && unit != '\n' && unit != '\r'; unit = next_unit()) {
    if (units_.size() == max_line_bytes) {
      throw app::BadInput(fmt::format("line {}: longer than the limit of {} MiB", line_number_,
                                      max_line_bytes / 1_MiB));
    }
    // The JSON parser would take a NUL for the end of the line.
    units_.push_back(unit == 0 ? u'?' : static_cast<char16_t>(unit));
  }
  after_carriage_return_ = unit == '\r';
  return decode_line();
}

std::string_view LineReader::decode_line() try {
  line_.clear();
  if (encoding_ == Encoding::utf8) {
    utf8::replace_invalid(units_.begin(), units_.end(), std::back_inserter(line_), '?');
  } else {
    utf8::utf16to8(units_.begin(), units_.end(), std::back_inserter(line_));
  }
  // Files that were joined end to end have a byte order mark at the start of later lines too.
  std::string_view line = line_;
  while (utf8::starts_with_bom(line.begin(), line.end())) line.remove_prefix(sizeof utf8::bom);
  return line;
} catch (const utf8::invalid_utf16&) {
  throw app::BadInput(
      fmt::format("line {}: not valid UTF-16: half of a surrogate pair", line_number_));
}

int LineReader::next_byte() {
  if (head_.empty()) return input_.sbumpc();
  const auto byte = static_cast<unsigned char>(head_.front());
  head_.erase(0, 1);
  return byte;
}

int LineReader::next_unit() {
  const int first = next_byte();
  if (encoding_ == Encoding::utf8 || first == end_of_input) return first;
  const int second = next_byte();
  if (second == end_of_input) return first;
  return encoding_ == Encoding::utf16_little ? second * 256 + first : first * 256 + second;
}

}  // namespace kvactor::cli
