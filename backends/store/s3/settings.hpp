#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "backends/store/aws/key_services.hpp"
#include "core/store/url.hpp"

namespace kvactor::backends::store::s3 {

/// Tests shorten these.
struct Timing {
  /// The longest pause before the first retry. It doubles with each.
  Duration first_pause = std::chrono::milliseconds(50);
  /// A request on which nothing moves is given up after a third of the call's timeout, but within
  /// these bounds.
  Duration shortest_stall = std::chrono::seconds(1);
  Duration longest_stall = std::chrono::seconds(15);
  /// How often the credentials file is read, at most.
  Duration key_recheck = std::chrono::seconds(1);
};

/// What kvactor's own configuration says. What it leaves unset comes from AWS's.
struct Options {
  std::string url{};
  std::optional<std::string> endpoint{};
  std::optional<std::string> region{};
  std::optional<bool> uses_virtual_addressing{};
  aws::Setting ca_bundle{};
  aws::Keys keys{};
  aws::Variables variables{};
  Timing timing{};
};

/// All that requests need to know.
struct Settings {
  core::store::S3Url place;
  /// Unset for AWS's own server of the bucket's region.
  std::optional<core::store::HttpUrl> endpoint;
  std::string region;
  /// kvactor's own configuration names the region, so another one is a mistake.
  bool is_region_fixed = false;
  /// The bucket is the first label of the host's name, and not the first step of the path.
  bool uses_virtual_addressing = false;
  http::Credential authorities;
  aws::FetchKeys fetch_keys;
  Timing timing;

  /// The bucket's URL. Its path is empty or names the bucket.
  [[nodiscard]] core::store::HttpUrl bucket_url(const std::string& in_region) const;
};

/// Reads the AWS files, and asks no server.
Result<Settings> resolve(const Options& options);

}  // namespace kvactor::backends::store::s3
