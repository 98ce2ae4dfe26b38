#include "core/store/url.hpp"

#include <algorithm>
#include <charconv>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include "core/model/refusal.hpp"

namespace kvactor::core::store {
namespace {

Status bad_url(const char* why) {
  return {Code::invalid_config, why};
}

Status password_in_url() {
  return bad_url(
      "the URL must not have a user or a password (it has an @): give keys in AWS_ACCESS_KEY_ID "
      "and AWS_SECRET_ACCESS_KEY");
}

bool has_only_alphanumerics_and(std::string_view punctuation, std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [punctuation](char each) {
    return absl::ascii_isalnum(each) || punctuation.find(each) != std::string_view::npos;
  });
}

/// Removes "SCHEME://" from the text, and returns the scheme in lower case.
std::string take_scheme(std::string_view& text) {
  const std::size_t end = text.find("://");
  if (end == std::string_view::npos) return {};
  const std::string scheme(text.substr(0, end));
  text.remove_prefix(end + 3);
  return absl::AsciiStrToLower(scheme);
}

}  // namespace

std::string S3Url::text() const {
  std::string url = fmt::format("s3://{}/{}", bucket, prefix);
  url.pop_back();
  return url;
}

Result<std::string> without_empty_names(std::string_view path) {
  std::string joined;
  const std::string whole(path);
  for (const auto name : absl::StrSplit(whole, '/', absl::SkipEmpty())) {
    if (name == "..") return bad_url("the path must not have \"..\" in it");
    if (name != ".") joined.append(name.data(), name.size()).push_back('/');
  }
  return joined;
}

Result<S3Url> parse_s3_url(std::string_view text) {
  constexpr std::size_t longest_bucket = 255;
  // S3 takes keys of up to 1,024 bytes, and the objects' own names follow the prefix.
  constexpr std::size_t longest_prefix = 768;
  if (take_scheme(text) != "s3") return bad_url("the URL does not start with s3://");
  if (text.find('@') != std::string_view::npos) return password_in_url();
  if (text.find_first_of("%?#") != std::string_view::npos) {
    return bad_url(
        "the URL must not have %, ? or # in it: write the prefix as it is, and give the server and "
        "the region in store.endpoint and store.region");
  }
  const std::string_view bucket = text.substr(0, text.find('/'));
  if (bucket.find(':') != std::string_view::npos) {
    return bad_url("the bucket comes right after s3://, and the server goes in store.endpoint");
  }
  if (!has_only_alphanumerics_and(".-_", bucket) || !absl::ascii_isalnum(bucket.front()) ||
      bucket.size() > longest_bucket) {
    return bad_url("a bucket's name of letters, digits, dots and hyphens must follow s3://");
  }
  auto prefix = without_empty_names(text.substr(bucket.size()));
  if (!prefix) return prefix.status();
  if (prefix->size() > longest_prefix) {
    return refuse(Code::invalid_config, "the prefix is longer than {} bytes", longest_prefix);
  }
  return S3Url{std::string(bucket), *std::move(prefix)};
}

std::string HttpUrl::server() const {
  return fmt::format("{}:{}", host, port);
}

std::string HttpUrl::authority() const {
  return port == (uses_tls ? 443 : 80) ? host : server();
}

std::string HttpUrl::origin() const {
  return (uses_tls ? "https://" : "http://") + authority();
}

Result<HttpUrl> parse_http_url(std::string_view text) {
  if (text.find('@') != std::string_view::npos) return password_in_url();
  const std::string scheme = take_scheme(text);
  if (!scheme.empty() && scheme != "http" && scheme != "https") {
    return bad_url("the URL must start with https:// or http://");
  }
  HttpUrl url;
  url.uses_tls = scheme != "http";
  url.port = url.uses_tls ? 443 : 80;
  std::string_view host = text.substr(0, text.find('/'));
  url.path = text.substr(host.size());
  if (const std::size_t colon = host.rfind(':'); colon != host.npos && !host.ends_with(']')) {
    const char* const end = host.data() + host.size();
    const auto parsed = std::from_chars(host.data() + colon + 1, end, url.port);
    if (parsed.ec != std::errc() || parsed.ptr != end || url.port == 0) {
      return bad_url("the port must be a number from 1 to 65535");
    }
    host = host.substr(0, colon);
  }
  const bool is_bracketed = host.starts_with('[') && host.ends_with(']');
  if (!(is_bracketed ? has_only_alphanumerics_and(".:", host.substr(1, host.size() - 2))
                     : has_only_alphanumerics_and(".-_", host)) ||
      !std::ranges::all_of(url.path, absl::ascii_isgraph)) {
    return bad_url("this is not a URL such as https://s3.example.com or http://10.0.0.5:9000");
  }
  url.host = absl::AsciiStrToLower(std::string(host));
  return url;
}

Result<HttpUrl> parse_endpoint(std::string_view text) {
  auto url = parse_http_url(text);
  if (url->path.find_first_not_of('/') != std::string::npos) {
    return bad_url("the URL must end after its host and port: the bucket goes in store.url");
  }
  url->path.clear();
  return url;
}

bool is_region(std::string_view text) {
  constexpr std::size_t longest_label = 63;
  return has_only_alphanumerics_and("-_", text) && text.size() <= longest_label;
}

}  // namespace kvactor::core::store
