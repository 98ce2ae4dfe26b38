#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "kvactor/result.hpp"

// The URLs that name a store and its servers. A failure is `invalid_config`. Its message does not
// quote the text, which may have a password in it.

namespace kvactor::core::store {

struct S3Url {
  std::string bucket;
  /// Empty, or it ends with a slash.
  std::string prefix;

  /// Equal places have equal text.
  [[nodiscard]] std::string text() const;
};

/// Reads s3://BUCKET or s3://BUCKET/PREFIX.
Result<S3Url> parse_s3_url(std::string_view text);

struct HttpUrl {
  bool uses_tls = true;
  /// In lower case. An IPv6 address has its brackets.
  std::string host;
  std::uint16_t port = 443;
  /// With its query. It is empty, or starts with a slash.
  std::string path;

  /// HOST:PORT.
  [[nodiscard]] std::string server() const;
  /// The value of the Host header, which leaves the scheme's usual port out.
  [[nodiscard]] std::string authority() const;
  /// The URL without its path.
  [[nodiscard]] std::string origin() const;
};

/// Reads an http or https URL. Without a scheme it is https.
Result<HttpUrl> parse_http_url(std::string_view text);
/// The same, for a URL that must name only a server.
Result<HttpUrl> parse_endpoint(std::string_view text);

/// Whether it can be the name of a region, which becomes part of host names and signatures.
bool is_region(std::string_view text);

/// Joins the names of a path with one slash after each. It fails for a path with "..".
Result<std::string> without_empty_names(std::string_view path);

}  // namespace kvactor::core::store
