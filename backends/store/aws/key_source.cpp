#include "backends/store/aws/key_source.hpp"

#include <algorithm>
#include <utility>

#include <absl/strings/ascii.h>

#include "core/model/refusal.hpp"

namespace kvactor::backends::store::aws {
namespace {

/// The id and the token go into headers, so they must not be able to end one.
Result<Keys> checked(Result<Keys> keys) {
  if (!keys) return keys;
  if (keys->id.empty() != keys->secret.empty()) {
    return core::refuse(Code::invalid_config, "the {} is missing in {}",
                        keys->id.empty() ? "access key id" : "secret access key", keys->origin);
  }
  if (!std::ranges::all_of(keys->id + keys->token, absl::ascii_isgraph)) {
    return core::refuse(Code::invalid_config,
                        "the access key id or the session token in {} has a space, or a character "
                        "that is not printable ASCII",
                        keys->origin);
  }
  return keys;
}

Result<Keys> keys_in_variables(const Environment& environment) {
  return checked(Keys{environment.variable("AWS_ACCESS_KEY_ID").value,
                      environment.variable("AWS_SECRET_ACCESS_KEY").value,
                      environment.variable("AWS_SESSION_TOKEN").value, "the AWS_ variables"});
}

Result<Keys> keys_in_profile(const Result<Environment>& environment) {
  if (!environment) return environment.status();
  const Setting id = environment->in_profile("aws_access_key_id");
  // Going on to another source would use another identity than the user has asked for.
  for (const char* key : {"role_arn", "sso_session", "sso_start_url", "credential_process"}) {
    const Setting other_way = environment->in_profile(key);
    if (!other_way || (id && std::string_view(key) != "role_arn")) continue;
    return core::refuse(Code::invalid_config,
                        "kvactor cannot get keys by the {}: use another profile, or have a program "
                        "keep the credentials file up to date",
                        other_way.name);
  }
  return checked(Keys{id.value, environment->in_profile("aws_secret_access_key").value,
                      environment->in_profile("aws_session_token").value,
                      id.name.substr(id.name.find("the profile"))});
}

/// Reads the files anew each time. Until they first have keys, it asks `otherwise`.
FetchKeys from_files(const Environment& environment, FetchKeys otherwise) {
  return [environment, otherwise = std::move(otherwise)](const CallLimit& limit) mutable {
    Result<Keys> keys = keys_in_profile(environment.read_again());
    if (!keys) return keys;
    if (!keys->id.empty()) {
      otherwise = nullptr;
      return keys;
    }
    if (otherwise) {
      Result<Keys> others = checked(otherwise(limit));
      if (others.code() != Code::unreachable) return others;
      return Result<Keys>(core::refuse(
          others.code(), "{}; outside EC2, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
          others.message()));
    }
    return Result<Keys>(core::refuse(Code::bad_credential, "{} has lost its keys", keys->origin));
  };
}

Result<FetchKeys> from_service(Result<FetchKeys> service) {
  if (!service) return service;
  return FetchKeys(
      [fetch = *std::move(service)](const CallLimit& limit) { return checked(fetch(limit)); });
}

}  // namespace

Result<FetchKeys> choose_key_source(const Keys& given, const Environment& environment,
                                    const std::string& region, const http::Credential& authorities,
                                    bool has_own_server) {
  const auto fixed = given.id.empty() ? keys_in_variables(environment) : checked(given);
  if (!fixed) return fixed.status();
  if (!fixed->id.empty()) return FetchKeys([keys = *fixed](const CallLimit&) { return keys; });

  auto service = web_identity_service(environment, region, authorities);
  if (!service || *service) return from_service(std::move(service));

  const auto in_profile = keys_in_profile(environment);
  if (!in_profile) return in_profile.status();
  if (!in_profile->id.empty()) return from_files(environment, nullptr);

  service = container_service(environment, authorities);
  if (!service || *service) return from_service(std::move(service));

  service = instance_service(environment, has_own_server);
  if (!service) return service;
  if (!*service) *service = [](const CallLimit&) { return Keys(); };
  // Another container may still be about to write the credentials file.
  return from_files(environment, *std::move(service));
}

}  // namespace kvactor::backends::store::aws
