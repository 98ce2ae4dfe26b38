#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "backends/http/client.hpp"
#include "core/store/bucket.hpp"

// What S3's answers mean. Nothing here does I/O.

namespace kvactor::backends::store::s3 {

/// An answer that is no success.
struct Refusal {
  /// What may make a new try succeed.
  enum class Remedy : std::uint8_t { none, wait, other_region, servers_time, other_keys };

  Code code = Code::unreachable;
  Remedy remedy = Remedy::none;
  /// The status and the server's own words, which may repeat a secret.
  std::string words{};
  /// The bucket's region, if the server has named one.
  std::string region{};
};

Refusal read_refusal(const http::Response& response);

/// One page of ListObjectsV2.
struct Page {
  std::vector<core::store::Listed> objects;
  /// Empty on the last page.
  std::string next_token;
};

/// Keeps the objects that lie directly under `prefix`. A malformed page is `unreachable`.
Result<Page> read_page(const std::string& xml, const std::string& prefix);

}  // namespace kvactor::backends::store::s3
