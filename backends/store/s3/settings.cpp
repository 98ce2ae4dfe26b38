#include "backends/store/s3/settings.hpp"

#include <cerrno>
#include <utility>

#include <absl/strings/match.h>
#include <fcntl.h>

#include "backends/file/small_files.hpp"
#include "backends/store/aws/key_source.hpp"
#include "backends/transport/endpoint.hpp"
#include "core/devices/system_error.hpp"

namespace kvactor::backends::store::s3 {
namespace {

using core::store::HttpUrl;

Result<std::optional<HttpUrl>> choose_endpoint(const Options& options,
                                               const aws::Environment& environment) {
  if (!options.endpoint) return environment.endpoint_of("s3");
  const auto url = core::store::parse_endpoint(*options.endpoint);
  return {url.status(), *url};
}

Result<std::string> choose_region(const Options& options, const aws::Environment& environment) {
  for (const aws::Setting& each :
       {aws::Setting{options.region.value_or(""), "store.region"},
        environment.variable("AWS_REGION"), environment.setting("AWS_DEFAULT_REGION", "region")}) {
    if (core::store::is_region(each.value)) return each.value;
    if (each) {
      return core::refuse(Code::invalid_config, "{} is not the name of a region, such as eu-west-1",
                          each.name);
    }
  }
  return std::string("us-east-1");
}

Result<http::Credential> choose_authorities(const Options& options,
                                            const aws::Environment& environment) {
  const aws::Setting bundle =
      options.ca_bundle ? options.ca_bundle : environment.setting("AWS_CA_BUNDLE", "ca_bundle");
  if (!bundle) return http::system_authorities();
  http::Credential authorities;
  authorities.setting = bundle.name;
  authorities.authorities_file = environment.expanded(bundle.value);
  const auto pem = net::read_small_file(AT_FDCWD, authorities.authorities_file);
  if (!pem && errno != EFBIG) {
    return core::refuse_errno(errno, Code::invalid_config, "{}: cannot read {}", bundle.name,
                              bundle.value);
  }
  if (pem && pem->find("CERTIFICATE-----") == std::string::npos) {
    return core::refuse(Code::invalid_config, "{}: {} has no certificate in PEM", bundle.name,
                        bundle.value);
  }
  return authorities;
}

bool choose_virtual_addressing(const Options& options, const aws::Environment& environment,
                               const Settings& settings) {
  if (settings.endpoint && net::is_numeric(settings.endpoint->server())) return false;
  if (options.uses_virtual_addressing) return *options.uses_virtual_addressing;
  const std::string style = environment.in_profile("s3.addressing_style").value;
  if (style == "virtual" || style == "path") return style == "virtual";
  // AWS's certificate covers only one label before its own name.
  return !settings.endpoint && settings.place.bucket.find_first_not_of(
                                   "abcdefghijklmnopqrstuvwxyz0123456789-") == std::string::npos;
}

}  // namespace

HttpUrl Settings::bucket_url(const std::string& in_region) const {
  HttpUrl url = endpoint.value_or(aws::server_of("s3", in_region));
  if (uses_virtual_addressing) {
    url.host.insert(0, place.bucket + ".");
  } else {
    url.path = "/" + place.bucket;
  }
  return url;
}

Result<Settings> resolve(const Options& options) {
  const auto place = core::store::parse_s3_url(options.url);
  if (!place) return place.status();
  const auto environment = aws::Environment::read(options.variables);
  if (!environment) return environment.status();
  const auto endpoint = choose_endpoint(options, *environment);
  if (!endpoint) return endpoint.status();
  const auto region = choose_region(options, *environment);
  if (!region) return region.status();
  const auto authorities = choose_authorities(options, *environment);
  if (!authorities) return authorities.status();
  auto fetch_keys = aws::choose_key_source(options.keys, *environment, *region, *authorities,
                                           endpoint->has_value());
  if (!fetch_keys) return fetch_keys.status();

  Settings settings{.place = *place,
                    .endpoint = *endpoint,
                    .region = *region,
                    .is_region_fixed = options.region.has_value(),
                    .authorities = *authorities,
                    .fetch_keys = *std::move(fetch_keys),
                    .timing = options.timing};
  settings.uses_virtual_addressing = choose_virtual_addressing(options, *environment, settings);
  return settings;
}

}  // namespace kvactor::backends::store::s3
