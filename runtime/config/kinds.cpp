#include "runtime/config/kinds.hpp"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdlib>

#include <fmt/core.h>

#include "runtime/config/quantities.hpp"
#include "runtime/config/source.hpp"
#include "runtime/config/text.hpp"

namespace kvactor::config {
namespace {

constexpr Duration longest_timeout = std::chrono::hours(24 * 365);

template <class T>
Result<T> parse_scalar(const Node& node, Result<T> (*parse)(std::string_view)) {
  const auto text = node.scalar();
  if (!text) return text.status();
  return parse(*text);
}

bool is_host(std::string_view host) {
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const std::string_view punctuation = bracketed ? ".-_:%" : ".-_";
  return !host.empty() && std::ranges::all_of(to_lower(host), [punctuation](char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') ||
           punctuation.find(c) != std::string_view::npos;
  });
}

bool is_port(std::string_view digits) {
  std::uint16_t port = 0;
  const char* end = digits.data() + digits.size();
  const auto parsed = std::from_chars(digits.data(), end, port);
  return parsed.ec == std::errc() && parsed.ptr == end;
}

/// The path in a `file:` URI. Other text is returned as it is, unless it is some other URI.
Result<std::string> without_file_scheme(const std::string& text) {
  const std::string lower = to_lower(trim(text));
  const std::size_t scheme_end = lower.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789+-_");
  const bool has_scheme =
      scheme_end != std::string::npos && lower.substr(scheme_end).starts_with("://");
  if (!lower.starts_with("file:")) {
    if (!has_scheme) return text;
    return invalid(fmt::format("{} is a URI, and only a local path works here", excerpt(text)));
  }
  std::string_view path = trim(text).substr(scheme_end + 1);
  if (has_scheme) path.remove_prefix(lower.starts_with("file://localhost/") ? 11 : 2);
  // Programs disagree on whether file://a/b names a host, and on what these characters mean.
  if (path.starts_with('/') && path.find_first_of("%?#") == std::string_view::npos) {
    return std::string(path);
  }
  return invalid(fmt::format("the URI {} is ambiguous: write a plain path, such as \"/mnt/kv\"",
                             excerpt(text)));
}

/// No shell has seen a path in a file, and a folder named "~" is a trap for whoever deletes it.
Result<std::string> with_home(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const char* home = std::getenv("HOME");
  if ((path == "~" || path.starts_with("~/")) && home != nullptr && *home == '/') {
    return home + path.substr(1);
  }
  return invalid("its ~ cannot be replaced by $HOME: write the path out");
}

}  // namespace

Result<std::uint64_t> Size::read(const Node& node) {
  return parse_scalar(node, parse_size);
}

Result<std::uint64_t> Size::accept(std::uint64_t size_bytes) const {
  if (size_bytes >= least_bytes) return size_bytes;
  return invalid(fmt::format("must be at least {}, not {}{}", format_size(least_bytes),
                             format_size(size_bytes),
                             size_bytes == 0 ? "" : ": " + unit_hint(size_bytes)));
}

Node Size::write(std::uint64_t size_bytes, Sizes sizes) {
  if (sizes == Sizes::with_units) return Text::write(format_size(size_bytes), sizes);
  return {.type = Node::Type::number, .text = std::to_string(size_bytes)};
}

Result<std::uint64_t> Count::read(const Node& node) {
  return parse_scalar(node, parse_count);
}

Result<std::uint64_t> Count::accept(std::uint64_t count) const {
  if (count >= 1 && count <= most) return count;
  if (most == Count().most) return invalid("must be at least 1, not 0");
  return invalid(fmt::format("must be from 1 to {}, not {}", most, count));
}

Node Count::write(std::uint64_t count, Sizes /*sizes*/) {
  // TOML's integers are signed.
  const bool fits = count <= std::numeric_limits<std::int64_t>::max();
  return {.type = fits ? Node::Type::number : Node::Type::string, .text = std::to_string(count)};
}

Result<Duration> Timeout::read(const Node& node) {
  return parse_scalar(node, parse_duration);
}

Result<Duration> Timeout::accept(Duration timeout) {
  if (timeout > Duration::zero() && timeout <= longest_timeout) return timeout;
  return invalid(
      fmt::format("must be above zero and at most a year, not {}", format_duration(timeout)));
}

Node Timeout::write(Duration timeout, Sizes sizes) {
  return Text::write(format_duration(timeout), sizes);
}

Result<std::string> Text::read(const Node& node) {
  if (node.type == Node::Type::boolean) {
    return invalid(fmt::format("expected text, found {} without quotes", node.text));
  }
  return node.scalar();
}

Result<std::string> Text::accept(const std::string& text) const {
  if (!may_be_empty && trim(text).empty()) return invalid("must not be empty");
  if (!is_utf8(text)) return invalid("the text is not UTF-8");
  if (std::ranges::any_of(text, [](unsigned char c) { return c < 0x20 || c == 0x7F; })) {
    return invalid(fmt::format("{} has a control character", excerpt(text)));
  }
  return text;
}

Node Text::write(const std::string& text, Sizes /*sizes*/) {
  return {.type = Node::Type::string, .text = text};
}

Result<std::string> Path::accept(const std::string& text) const {
  if (auto checked = Text::accept(text); !checked) return checked;
  if (text.starts_with('$') || text.find("${") != std::string::npos ||
      text.find("$(") != std::string::npos) {
    return invalid(fmt::format(
        "{} has a variable, which kvactor does not expand: write the path out", excerpt(text)));
  }
  const auto path = without_file_scheme(text);
  return path ? with_home(*path) : path;
}

Result<std::string> Choice::accept(const std::string& word) const {
  auto lower = to_lower(trim(word));
  if (std::ranges::count(split_list(words), lower) > 0) return lower;
  return invalid(fmt::format("{} is not one of: {}", excerpt(word), words));
}

Result<std::string> Address::accept(const std::string& address) {
  const auto text = trim(address);
  const auto colon = text.rfind(':');
  if (colon != std::string_view::npos && is_host(text.substr(0, colon)) &&
      is_port(text.substr(colon + 1))) {
    return std::string(text);
  }
  return invalid(fmt::format(
      "{} is not HOST:PORT with a port up to 65535, such as \"127.0.0.1:6381\" or \"[::1]:6381\"",
      excerpt(address)));
}

Result<std::vector<std::string>> Addresses::read(const Node& node) {
  return node.items();
}

Result<std::vector<std::string>> Addresses::accept(std::vector<std::string> addresses) {
  if (addresses.empty()) return invalid("needs at least one HOST:PORT");
  for (auto& address : addresses) {
    const auto accepted = Address::accept(address);
    if (!accepted) return accepted.status();
    address = *accepted;
  }
  return addresses;
}

Node Addresses::write(const std::vector<std::string>& addresses, Sizes sizes) {
  Node list{.type = Node::Type::list};
  for (const auto& address : addresses) list.children.push_back(Text::write(address, sizes));
  return list;
}

}  // namespace kvactor::config
