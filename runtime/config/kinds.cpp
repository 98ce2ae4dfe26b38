#include "runtime/config/kinds.hpp"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdlib>

#include <absl/strings/ascii.h>
#include <utf8cpp/utf8.h>

#include "core/store/url.hpp"
#include "runtime/config/quantities.hpp"
#include "runtime/config/text.hpp"

namespace kvactor::config {
namespace {

bool is_host(std::string_view host) {
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const std::string_view punctuation = bracketed ? ".-_:%" : ".-_";
  return !host.empty() && std::ranges::all_of(host, [punctuation](char c) {
    return absl::ascii_isalnum(c) || punctuation.find(c) != std::string_view::npos;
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
    return invalid("{} is a URI, and only a local path works here", excerpt(text));
  }
  std::string_view path = trim(text).substr(scheme_end + 1);
  if (has_scheme) path.remove_prefix(lower.starts_with("file://localhost/") ? 11 : 2);
  // Programs disagree on whether file://a/b names a host, and on what these characters mean.
  if (path.starts_with('/') && path.find_first_of("%?#") == std::string_view::npos) {
    return std::string(path);
  }
  return invalid("the URI {} is ambiguous: write a plain path, such as \"/mnt/kv\"", excerpt(text));
}

/// Replaces a leading "~" with $HOME. No shell does that for a path in a file, and a folder named
/// "~" would be a trap for whoever deletes it.
Result<std::string> with_home(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const char* home = std::getenv("HOME");
  if ((path == "~" || path.starts_with("~/")) && home != nullptr && *home == '/') {
    return home + path.substr(1);
  }
  return invalid("its ~ cannot be replaced by $HOME: write the path out");
}

}  // namespace

Result<std::uint64_t> Size::parse(const std::string& text) const {
  auto size_bytes = parse_size(text);
  if (!size_bytes || *size_bytes >= least_bytes) return size_bytes;
  return invalid("must be at least {}, not {}{}", format_size(least_bytes),
                 format_size(*size_bytes), *size_bytes == 0 ? "" : ": " + unit_hint(*size_bytes));
}

Result<std::uint64_t> Count::parse(const std::string& text) const {
  auto count = parse_count(text);
  if (!count || (*count >= 1 && *count <= most)) return count;
  if (most == Count().most) return invalid("must be at least 1, not 0");
  return invalid("must be from 1 to {}, not {}", most, *count);
}

Result<Duration> Timeout::parse(const std::string& text) {
  constexpr Duration year = std::chrono::days(365);
  auto timeout = parse_duration(text);
  if (!timeout || (*timeout > Duration::zero() && *timeout <= year)) return timeout;
  return invalid("must be above zero and at most a year, not {}", format_duration(*timeout));
}

Status check_one_line(const std::string& text) {
  if (!utf8::is_valid(text.begin(), text.end())) return invalid("the text is not UTF-8");
  if (std::ranges::none_of(text, absl::ascii_iscntrl)) return {};
  return invalid("{} has a control character", excerpt(text));
}

Result<std::string> Text::parse(const std::string& text) {
  if (trim(text).empty()) return invalid("must not be empty");
  return {check_one_line(text), text};
}

Result<std::string> Path::parse(const std::string& text) {
  if (auto checked = Text::parse(text); !checked) return checked;
  if (text.starts_with('$') || text.find("${") != text.npos || text.find("$(") != text.npos) {
    return invalid("{} has a variable, which kvactor does not expand: write the path out",
                   excerpt(text));
  }
  const auto path = without_file_scheme(text);
  return path ? with_home(*path) : path;
}

Result<std::string> StoreUrl::parse(const std::string& text) {
  const std::string url(trim(text));
  if (auto checked = Text::parse(url); !checked) return checked;
  const std::string lower = to_lower(url);
  if (url.find("${") != url.npos || url.find("$(") != url.npos || url.find("/$") != url.npos) {
    return invalid("the URL has a variable, which kvactor does not expand: write it out");
  }
  // It would be lost when the URL, without its last slash, is read again.
  if (url.find(" /") != url.npos) return invalid("a name in the URL ends with a space");
  if (lower.starts_with("s3://")) {
    const auto place = core::store::parse_s3_url(url);
    return {place.status(), place->text()};
  }
  if (!lower.starts_with("file:") && !url.starts_with('/') && !url.starts_with('~')) {
    return invalid("expected s3://BUCKET/PREFIX or file:///FOLDER{}",
                   lower.starts_with("http") ? "; the server's URL goes in store.endpoint" : "");
  }
  auto path = Path::parse(url);
  if (path) path = core::store::without_empty_names(*path);
  if (!path) return path;
  if (path->empty() || path->find_first_of("%?#") != std::string::npos) {
    return invalid("the folder must not be the root, or have %, ? or # in its path");
  }
  path->pop_back();
  return "file:///" + *path;
}

Result<std::string> Endpoint::parse(const std::string& text) {
  const auto url = core::store::parse_endpoint(trim(text));
  return {url.status(), url->origin()};
}

Result<std::string> Region::parse(const std::string& text) {
  if (const auto name = trim(text); core::store::is_region(name)) return std::string(name);
  return invalid("{} is not the name of a region, such as \"eu-west-1\"", excerpt(text));
}

Result<std::string> Choice::parse(const std::string& text) const {
  if (auto word = to_lower(trim(text)); is_listed(word, words)) return word;
  return invalid("{} is not one of: {}", excerpt(text), words);
}

Result<std::string> Address::parse(const std::string& text) {
  const auto address = trim(text);
  const auto colon = address.rfind(':');
  if (colon != address.npos && is_host(address.substr(0, colon)) &&
      is_port(address.substr(colon + 1))) {
    return std::string(address);
  }
  return invalid(
      "{} is not HOST:PORT with a port up to 65535, such as \"127.0.0.1:6381\" or \"[::1]:6381\"",
      excerpt(text));
}

}  // namespace kvactor::config
