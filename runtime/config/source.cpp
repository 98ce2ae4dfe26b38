#include "runtime/config/source.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include <fmt/core.h>

#include "core/devices/system_error.hpp"
#include "kvactor/units.hpp"
#include "runtime/config/node.hpp"
#include "runtime/config/text.hpp"

namespace kvactor::config {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

Status unreadable(const std::string& path, int error) {
  return {core::code_of_errno(error, Code::invalid_config),
          fmt::format("cannot read the configuration file {}: {}", path,
                      std::generic_category().message(error))};
}

// The length of the UTF-8 character that starts `bytes`, or 0 if there is none.
std::size_t character_length(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes.front());
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > bytes.size()) return 0;
  char32_t code = lead & (0x7FU >> length);
  for (const char c : bytes.substr(1, length - 1)) {
    const auto byte = static_cast<unsigned char>(c);
    if (std::countl_one(byte) != 1) return 0;
    code = code << 6U | (byte & 0x3FU);
  }
  constexpr std::array<char32_t, 3> least{0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= least[length - 2] && code <= 0x10FFFF && !surrogate ? length : 0;
}

std::size_t utf8_prefix_length(std::string_view bytes) {
  std::size_t valid = 0;
  while (valid < bytes.size()) {
    const auto length = character_length(bytes.substr(valid));
    if (length == 0) break;
    valid += length;
  }
  return valid;
}

bool looks_like_utf16(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) return true;
  return bytes.size() >= 4 && (bytes[0] == 0) != (bytes[1] == 0) &&
         (bytes[0] == 0) == (bytes[2] == 0) && (bytes[1] == 0) == (bytes[3] == 0);
}

}  // namespace

Result<std::string> read_file(const std::string& path) {
  if (path.empty()) return invalid("the name of the configuration file is empty");
  if (path.find('\0') != std::string::npos) {
    return invalid(fmt::format("the file name {} has a NUL character", excerpt(path)));
  }
  // "e" keeps the descriptor from a program that another thread of the host starts meanwhile.
  const std::unique_ptr<std::FILE, CloseFile> file(std::fopen(path.c_str(), "rbe"));
  if (!file) return unreadable(path, errno);
  std::string bytes(max_document_bytes + 1, '\0');
  const auto count = std::fread(bytes.data(), 1, bytes.size(), file.get());
  if (std::ferror(file.get()) != 0) return unreadable(path, errno);
  bytes.resize(count);
  return bytes;
}

Result<std::string_view> as_text(std::string_view bytes, std::string_view source) {
  if (bytes.size() > max_document_bytes) {
    return invalid(fmt::format("{}: larger than the limit of {} MiB for a configuration", source,
                               max_document_bytes / 1_MiB));
  }
  if (looks_like_utf16(bytes)) {
    return invalid(fmt::format("{}: the text is UTF-16 or UTF-32: save it as UTF-8", source));
  }
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  while (bytes.starts_with(byte_order_mark)) bytes.remove_prefix(byte_order_mark.size());

  const auto bad = std::min(utf8_prefix_length(bytes), bytes.find('\0'));
  if (bad == bytes.size()) return bytes;
  const auto line = static_cast<std::size_t>(std::ranges::count(bytes.substr(0, bad), '\n')) + 1;
  return within(place(source, line),
                invalid(bytes[bad] == '\0' ? "a NUL byte: this is not a text file"
                                           : "the text is not UTF-8: save it as UTF-8"));
}

bool is_utf8(std::string_view bytes) {
  return utf8_prefix_length(bytes) == bytes.size();
}

}  // namespace kvactor::config
