#include "backends/store/aws/environment.hpp"

#include <cerrno>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <fcntl.h>
#include <unistd.h>

#include "backends/file/small_files.hpp"
#include "core/devices/system_error.hpp"
#include "core/observe/log.hpp"

namespace kvactor::backends::store::aws {
namespace {

std::string value_in(const std::map<std::string, std::string>& values, const std::string& key) {
  const auto found = values.find(key);
  return found != values.end() ? std::string(absl::StripAsciiWhitespace(found->second)) : "";
}

}  // namespace

Variables process_variables() {
  Variables variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals != text.npos && (text.starts_with("AWS_") || text.starts_with("HOME="))) {
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return variables;
}

Result<Environment> Environment::read(Variables variables) {
  Environment environment;
  environment.variables_ = std::move(variables);
  auto credentials = environment.read_file("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials");
  if (!credentials) return credentials.status();
  auto config = environment.read_file("AWS_CONFIG_FILE", "~/.aws/config");
  if (!config) return config.status();

  Setting named = environment.variable("AWS_PROFILE");
  if (!named) named = environment.variable("AWS_DEFAULT_PROFILE");
  const std::string name = named ? named.value : "default";
  if (name != "default" && !credentials->contains(name) && !config->contains("profile " + name)) {
    return core::refuse(Code::invalid_config,
                        "{0} is \"{1}\", but the credentials file has no [{1}] and the config file "
                        "no [profile {1}]",
                        named.name, core::printable(name));
  }
  // `merge` keeps the values that are there.
  environment.profile_ = (*credentials)[name];
  environment.profile_.merge((*config)["profile " + name]);
  if (name == "default") environment.profile_.merge((*config)[name]);
  environment.services_ = (*config)["services " + value_in(environment.profile_, "services")];
  environment.profile_name_ = core::printable(name);
  return environment;
}

Result<Sections> Environment::read_file(const std::string& name, const char* usual_path) const {
  const Setting named = variable(name);
  const std::string path = expanded(named ? named.value : usual_path);
  if (path.starts_with('~')) return Sections();
  const auto text = net::read_small_file_that_may_hang(path);
  // A container often runs as a user that may not look into its $HOME.
  if (!text && (errno == ENOENT || errno == ENOTDIR || (errno == EACCES && !named))) {
    return Sections();
  }
  if (!text) return core::refuse_errno(errno, Code::invalid_config, "cannot read {}", path);
  auto sections = parse_shared_file(*text);
  if (sections) return sections;
  return core::refuse(sections.code(), "{}: {}", path, sections.message());
}

Setting Environment::variable(const std::string& name) const {
  return {value_in(variables_, name), name};
}

Setting Environment::in_profile(const std::string& key) const {
  return {value_in(profile_, key), fmt::format("{} of the profile {}", key, profile_name_)};
}

Setting Environment::setting(const std::string& name, const std::string& key) const {
  Setting found = variable(name);
  return found ? found : in_profile(key);
}

Result<std::optional<core::store::HttpUrl>> Environment::endpoint_of(
    const std::string& service) const {
  using Endpoint = std::optional<core::store::HttpUrl>;
  if (says_true(
          setting("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "ignore_configured_endpoint_urls"))) {
    return Endpoint();
  }
  const std::string nested = service + ".endpoint_url";
  for (const Setting& each :
       {variable("AWS_ENDPOINT_URL_" + absl::AsciiStrToUpper(service)),
        variable("AWS_ENDPOINT_URL"), Setting{value_in(services_, nested), nested},
        in_profile(nested), in_profile("endpoint_url")}) {
    if (!each) continue;
    auto url = core::store::parse_endpoint(each.value);
    if (!url) return core::refuse(url.code(), "{}: {}", each.name, url.message());
    return Endpoint(*std::move(url));
  }
  return Endpoint();
}

std::string Environment::expanded(const std::string& path) const {
  const Setting home = variable("HOME");
  return home && path.starts_with("~/") ? home.value + path.substr(1) : path;
}

core::store::HttpUrl server_of(std::string_view service, const std::string& region) {
  core::store::HttpUrl url;
  url.host =
      fmt::format("{}.{}.amazonaws.com{}", service, region, region.starts_with("cn-") ? ".cn" : "");
  return url;
}

bool says_true(const Setting& setting) {
  return absl::EqualsIgnoreCase(setting.value, "true");
}

}  // namespace kvactor::backends::store::aws
