#pragma once

#include <chrono>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "backends/store/aws/keys.hpp"
#include "kvactor/result.hpp"

// AWS's Signature Version 4, for S3. libcurl can sign too, but its versions differ in how they sort
// and encode a query and a path, and it takes the time from this host's clock.

namespace kvactor::backends::store::aws {

using Fields = std::map<std::string, std::string>;

/// Percent-encodes all but letters, digits, `-._~` and the characters in `kept`.
std::string encoded(std::string_view text, std::string_view kept = "");
/// NAME=VALUE&..., encoded and in order, as both the URL and the signature need it.
std::string query_of(const Fields& parameters);

struct Unsigned {
  std::string_view method;
  /// These two are encoded already.
  std::string path;
  std::string query;
  /// With names in lower case, and with the host.
  Fields headers;
  /// A body is not signed, which would cost a pass of SHA-256 over it.
  bool has_body = false;
};

/// All the request's headers, each as "NAME: VALUE". It fails only if the process is exiting.
Result<std::vector<std::string>> signed_headers(Unsigned request, const Keys& keys,
                                                const std::string& region,
                                                std::chrono::system_clock::time_point now);

}  // namespace kvactor::backends::store::aws
