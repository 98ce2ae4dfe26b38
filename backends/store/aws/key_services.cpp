#include "backends/store/aws/key_services.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

#include <absl/strings/match.h>
#include <absl/time/time.h>
#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <pugixml.hpp>

#include "backends/file/small_files.hpp"
#include "backends/http/client.hpp"
#include "backends/store/aws/error_text.hpp"
#include "backends/store/aws/signature.hpp"
#include "backends/transport/endpoint.hpp"
#include "core/devices/system_error.hpp"

namespace kvactor::backends::store::aws {
namespace {

using core::store::HttpUrl;

struct Service {
  /// For messages.
  std::string name;
  HttpUrl url;
  http::Credential authorities;
  Duration timeout;

  /// Any HTTP status is a success.
  Result<http::Response> ask(http::Request request, const CallLimit& limit) const {
    const auto client = http::make_client(url.uses_tls ? std::optional(authorities) : std::nullopt);
    if (!client) return client.status();
    request.server = url.server();
    request.timeout = std::min(timeout, limit.time_left());
    request.max_response_bytes = 64_KiB;
    request.is_cancelled = limit.cancellation();
    auto response = (*client)->send(request);
    if (response) return response;
    return failure(response.code(), response.message());
  }

  /// The body of a successful answer.
  Result<std::string> text_of(std::string_view method, std::string path,
                              std::vector<std::string> headers, const CallLimit& limit) const {
    auto response = ask({.server = {},
                         .path = std::move(path),
                         .headers = std::move(headers),
                         .body = {},
                         .method = method},
                        limit);
    if (!response) return response.status();
    if (response->status != 200) return refusal(response->status, "");
    return std::string(absl::StripAsciiWhitespace(response->body));
  }

  [[nodiscard]] Status failure(Code code, const std::string& why) const {
    return core::refuse(code, "{} at {} gave no keys: {}", name, url.origin(), why);
  }

  [[nodiscard]] Status refusal(int status, const std::string& words) const {
    // STS also calls a token invalid when it could not reach the token's issuer.
    const bool may_pass = status >= 500 || status == 408 || status == 429 ||
                          (status == 400 && words.starts_with("InvalidIdentityToken")) ||
                          words.starts_with("Throttling") ||
                          words.starts_with("IDPCommunicationError");
    return failure(may_pass ? Code::unreachable : Code::bad_credential,
                   fmt::format("HTTP {}{}{}", status, words.empty() ? "" : " ", words));
  }

  [[nodiscard]] Result<Keys> with_expiry(Keys keys, const std::string& expiry) const {
    absl::Time time;
    if (keys.id.empty() || keys.secret.empty() ||
        (!expiry.empty() && !absl::ParseTime(absl::RFC3339_full, expiry, &time, nullptr))) {
      return failure(Code::unreachable, "its answer lacks them, or has a malformed expiry");
    }
    // Keys without an expiry may still be replaced.
    const absl::Time latest =
        absl::FromChrono(std::chrono::system_clock::now()) + absl::Hours(expiry.empty() ? 1 : 36);
    keys.expiry =
        absl::ToChronoTime(expiry.empty() ? latest : std::clamp(time, absl::UnixEpoch(), latest));
    keys.origin = name;
    return keys;
  }

  [[nodiscard]] Result<Keys> keys_in_json(const Result<std::string>& text) const {
    if (!text) return text.status();
    const auto json = nlohmann::json::parse(*text, nullptr, false);
    const auto field = [&](const char* key) {
      const auto found = json.find(key);
      return found != json.end() && found->is_string() ? found->get<std::string>() : "";
    };
    return with_expiry({field("AccessKeyId"), field("SecretAccessKey"), field("Token")},
                       field("Expiration"));
  }
};

/// Reads the file each time, since its owner replaces the token.
Result<std::string> read_token(const Setting& file) {
  const auto text = net::read_small_file_that_may_hang(file.value);
  if (!text) {
    const bool is_mistake = errno == ENOENT || errno == EACCES || errno == EISDIR || errno == EFBIG;
    return core::refuse_errno(errno, is_mistake ? Code::bad_credential : Code::unreachable,
                              "cannot read {} ({})", file.value, file.name);
  }
  return std::string(absl::StripAsciiWhitespace(*text));
}

/// Whether a header can have this value.
bool is_one_line(const std::string& text) {
  return std::ranges::all_of(text, absl::ascii_isprint);
}

Result<Keys> assume_role(const Service& sts, Fields form, const Setting& token_file,
                         const CallLimit& limit) {
  const auto token = read_token(token_file);
  if (!token) return token.status();
  form["WebIdentityToken"] = *token;
  const auto response =
      sts.ask({.server = {}, .path = "/", .headers = {"Expect:"}, .body = query_of(form)}, limit);
  if (!response) return response.status();
  pugi::xml_document xml;
  xml.load_buffer(response->body.data(), response->body.size());
  if (response->status != 200) {
    const pugi::xml_node error = xml.document_element().child("Error");
    return sts.refusal(response->status, error_text(fmt::format("{}: {}", error.child_value("Code"),
                                                                error.child_value("Message")),
                                                    {*token}));
  }
  const pugi::xml_node found =
      xml.document_element().child("AssumeRoleWithWebIdentityResult").child("Credentials");
  return sts.with_expiry({found.child_value("AccessKeyId"), found.child_value("SecretAccessKey"),
                          found.child_value("SessionToken")},
                         found.child_value("Expiration"));
}

Result<Keys> ask_instance(const Service& metadata, const CallLimit& limit) {
  const auto token = metadata.text_of(
      "PUT", "/latest/api/token", {"X-aws-ec2-metadata-token-ttl-seconds: 60", "Expect:"}, limit);
  if (!token) return token.status();
  if (!is_one_line(*token)) return metadata.failure(Code::unreachable, "its token is malformed");
  const std::string roles = "/latest/meta-data/iam/security-credentials/";
  const std::string proof = "X-aws-ec2-metadata-token: " + *token;
  const auto role = metadata.text_of("GET", roles, {proof}, limit);
  if (role.code() == Code::bad_credential) {
    return core::refuse(role.code(), "{}; does the instance have a role?", role.message());
  }
  if (!role) return role.status();
  const std::string name = encoded(role->substr(0, role->find('\n')), "+=,@");
  return metadata.keys_in_json(metadata.text_of("GET", roles + name, {proof}, limit));
}

}  // namespace

Result<FetchKeys> web_identity_service(const Environment& environment, const std::string& region,
                                       const http::Credential& authorities) {
  Setting token_file =
      environment.setting("AWS_WEB_IDENTITY_TOKEN_FILE", "web_identity_token_file");
  if (!token_file) return FetchKeys();
  token_file.value = environment.expanded(token_file.value);
  const Setting role = environment.setting("AWS_ROLE_ARN", "role_arn");
  if (!role) {
    return core::refuse(Code::invalid_config, "{} needs AWS_ROLE_ARN or role_arn", token_file.name);
  }
  const auto endpoint = environment.endpoint_of("sts");
  if (!endpoint) return endpoint.status();
  const Setting session = environment.setting("AWS_ROLE_SESSION_NAME", "role_session_name");
  const Service sts{"STS", endpoint->value_or(server_of("sts", region)), authorities,
                    std::chrono::seconds(10)};
  const Fields form{{"Action", "AssumeRoleWithWebIdentity"},
                    {"Version", "2011-06-15"},
                    {"RoleArn", role.value},
                    {"RoleSessionName", session ? session.value : "kvactor"}};
  return FetchKeys(
      [=](const CallLimit& limit) { return assume_role(sts, form, token_file, limit); });
}

Result<FetchKeys> container_service(const Environment& environment,
                                    const http::Credential& authorities) {
  Setting uri = environment.variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
  if (uri)
    uri.value.insert(0, uri.value[0] == '/' ? "http://169.254.170.2" : "http://169.254.170.2/");
  if (!uri) uri = environment.variable("AWS_CONTAINER_CREDENTIALS_FULL_URI");
  if (!uri) return FetchKeys();
  const auto url = core::store::parse_http_url(uri.value);
  if (!url) return core::refuse(url.code(), "{}: {}", uri.name, url.message());
  if (!url->uses_tls && !net::is_loopback(url->server()) && url->host != "169.254.170.2" &&
      url->host != "169.254.170.23" && url->host != "[fd00:ec2::23]") {
    return core::refuse(Code::invalid_config,
                        "{} must use https, unless its host is loopback or the container's agent",
                        uri.name);
  }
  const Service agent{"the container's agent", *url, authorities, std::chrono::seconds(5)};
  const Setting token_file = environment.variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
  const Setting fixed_token = environment.variable("AWS_CONTAINER_AUTHORIZATION_TOKEN");
  return FetchKeys([=](const CallLimit& limit) -> Result<Keys> {
    const auto token = token_file ? read_token(token_file) : Result(fixed_token.value);
    if (!token) return token.status();
    if (!is_one_line(*token)) {
      return agent.failure(Code::invalid_config, "its authorization token is not one line");
    }
    // libcurl leaves out a header without a value.
    return agent.keys_in_json(
        agent.text_of("GET", agent.url.path, {"Authorization: " + *token}, limit));
  });
}

Result<FetchKeys> instance_service(const Environment& environment, bool has_own_server) {
  const Setting disabled = environment.variable("AWS_EC2_METADATA_DISABLED");
  const Setting mode = environment.setting("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE",
                                           "ec2_metadata_service_endpoint_mode");
  Setting endpoint =
      environment.setting("AWS_EC2_METADATA_SERVICE_ENDPOINT", "ec2_metadata_service_endpoint");
  const bool is_asked_for = endpoint || mode || absl::EqualsIgnoreCase(disabled.value, "false");
  if (says_true(disabled) || (has_own_server && !is_asked_for)) return FetchKeys();
  if (!endpoint) {
    const bool is_ipv6 = absl::EqualsIgnoreCase(mode.value, "IPv6");
    endpoint.value = is_ipv6 ? "http://[fd00:ec2::254]" : "http://169.254.169.254";
  }
  const auto url = core::store::parse_endpoint(endpoint.value);
  if (!url) return core::refuse(url.code(), "{}: {}", endpoint.name, url.message());
  const Service metadata{"the instance metadata service", *url, http::system_authorities(),
                         std::chrono::seconds(1)};
  return FetchKeys([=](const CallLimit& limit) { return ask_instance(metadata, limit); });
}

}  // namespace kvactor::backends::store::aws
