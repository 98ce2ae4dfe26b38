#include "cli/replay/line_reader.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "cli/bad_input.hpp"

namespace kvactor::cli {
namespace {

constexpr int end_of_input = std::streambuf::traits_type::eof();
constexpr std::size_t head_bytes = 4;
constexpr std::string_view utf8_mark = "\xEF\xBB\xBF";
constexpr int utf16_mark = 0xFEFF;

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
  if (is_compressed(head_)) throw BadInput("it is compressed: unpack it, or pipe it to `replay -`");
  if (head_.size() < 2) return;
  // Without a mark, the first character is ASCII, and one of its two bytes is zero.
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
  line_.clear();
  for (; unit != end_of_input && unit != '\n' && unit != '\r'; unit = next_unit()) {
    if (line_.size() == max_line_bytes) {
      throw BadInput(fmt::format("line {}: longer than the limit of {} MiB", line_number_,
                                 max_line_bytes / 1_MiB));
    }
    // Files that were joined end to end have a mark at the start of later lines too.
    if (unit == utf16_mark && line_.empty()) continue;
    line_.push_back(unit <= 0xFF ? static_cast<char>(unit) : '?');
    if (line_ == utf8_mark) line_.clear();
  }
  after_carriage_return_ = unit == '\r';
  std::replace_if(
      line_.begin(), line_.end(),
      [](char byte) { return byte == '\0' || static_cast<unsigned char>(byte) > 0x7F; }, '?');
  return line_;
}

int LineReader::next_byte() {
  if (head_.empty()) return input_.sbumpc();
  const auto byte = static_cast<unsigned char>(head_.front());
  head_.erase(0, 1);
  return byte;
}

int LineReader::next_unit() {
  const int first = next_byte();
  if (encoding_ == Encoding::bytes || first == end_of_input) return first;
  const int second = next_byte();
  if (second == end_of_input) return first;
  return encoding_ == Encoding::utf16_little ? second * 256 + first : first * 256 + second;
}

}  // namespace kvactor::cli
