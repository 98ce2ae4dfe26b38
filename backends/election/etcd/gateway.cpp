#include "backends/election/etcd/gateway.hpp"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <fmt/core.h>
#include <nlohmann/json.hpp>

// The gateway writes bytes in base64 and 64-bit numbers as strings, and leaves out every field that
// is zero, false or empty.

namespace kvactor::backends::etcd {
namespace {

using Json = nlohmann::json;

constexpr const char* not_etcd = "its answer is not that of etcd's v3 JSON gateway";
constexpr std::size_t max_quoted_bytes = 200;
/// The largest record, in base64 and with the headers, fits.
constexpr std::size_t max_response_bytes = 8192;

bool is_printable(char byte) {
  return absl::ascii_isprint(static_cast<unsigned char>(byte));
}

std::string quote(std::string text) {
  text.resize(std::min(text.size(), max_quoted_bytes));
  std::erase_if(text, [](char byte) { return !is_printable(byte); });
  return text;
}

/// Gives the result of a call, or throws its error. A streaming call wraps either in one more
/// object.
Json unwrap(const http::Response& answer) {
  auto json = Json::parse(answer.body, nullptr, false);
  const Json& error = json.contains("error") && json["error"].is_object() ? json["error"] : json;
  if (error.contains("message")) throw Failure(quote(error.at("message").get<std::string>()));
  if (answer.status != 200) {
    throw Failure(fmt::format("HTTP status {}: {}", answer.status, quote(answer.body)));
  }
  Json& result = json.contains("result") ? json["result"] : json;
  if (!result.contains("header")) throw Failure(not_etcd);
  return std::move(result);
}

std::int64_t number(const Json& object, const char* field) {
  std::int64_t value = 0;
  if (!absl::SimpleAtoi(object.value(field, "0"), &value)) throw Failure(not_etcd);
  return value;
}

std::optional<Entry> entry_in(const Json& range) {
  if (!range.contains("kvs") || range.at("kvs").empty()) return std::nullopt;
  const Json& found = range.at("kvs").at(0);
  Entry entry{{}, number(found, "lease"), number(found, "mod_revision")};
  if (!absl::Base64Unescape(found.value("value", ""), &entry.value)) throw Failure(not_etcd);
  return entry;
}

std::string lease_json(Lease lease) {
  return fmt::format(R"({{"ID":"{}"}})", lease);
}

}  // namespace

http::Request Gateway::request_for(const std::string& path, const std::string& json) const {
  return {.server = options_.endpoints[current_],
          .path = path,
          .headers = {"Content-Type: application/json"},
          .body = json,
          .timeout = options_.timeout,
          .max_response_bytes = max_response_bytes};
}

template <class Read>
auto Gateway::call(const std::string& path, const std::string& json, Read read) {
  std::string causes;
  auto code = Code::unreachable;
  for (std::size_t tried = 0; tried < options_.endpoints.size(); ++tried) {
    const auto response = client_->send(request_for(path, json));
    if (response.code() == Code::cancelled) throw Failure(response.message(), response.code());
    if (response.code() == Code::bad_credential) code = response.code();
    std::string cause = response.message();
    if (cause == http::connection_closed && !options_.uses_tls) {
      cause += "; for TLS, set cluster.etcd_credential";
    }
    try {
      if (response) return read(unwrap(*response));
    } catch (const Failure& failure) {
      cause = failure.what();
    } catch (const std::exception&) {
      cause = not_etcd;
    }
    causes += fmt::format("{}{} ({})", tried == 0 ? "" : ", ", options_.endpoints[current_], cause);
    client_->reconnect();
    current_ = (current_ + 1) % options_.endpoints.size();
  }
  throw Failure("cannot use etcd at " + causes, code);
}

std::optional<Entry> Gateway::get(const std::string& key) {
  return call("/v3/kv/range", fmt::format(R"({{"key":"{}"}})", absl::Base64Escape(key)), entry_in);
}

bool Gateway::replace(const std::string& key, const Entry& entry) {
  const auto request = fmt::format(
      R"({{"compare":[{{"key":"{0}","target":"MOD","result":"EQUAL","mod_revision":"{2}"}}],)"
      R"("success":[{{"request_put":{{"key":"{0}","value":"{1}"}}}}]}})",
      absl::Base64Escape(key), absl::Base64Escape(entry.value), entry.revision);
  return call("/v3/kv/txn", request,
              [](const Json& answer) { return answer.value("succeeded", false); });
}

Entry Gateway::create(const std::string& key, const Entry& entry) {
  const auto request = fmt::format(
      R"({{"compare":[{{"key":"{0}","target":"CREATE","result":"EQUAL","create_revision":"0"}}],)"
      R"("success":[{{"request_put":{{"key":"{0}","value":"{1}","lease":"{2}"}}}}],)"
      R"("failure":[{{"request_range":{{"key":"{0}"}}}}]}})",
      absl::Base64Escape(key), absl::Base64Escape(entry.value), entry.lease);
  return call("/v3/kv/txn", request, [&](const Json& answer) {
    if (answer.value("succeeded", false)) return entry;
    auto existing = entry_in(answer.at("responses").at(0).at("response_range"));
    if (!existing) throw Failure(not_etcd);
    return *std::move(existing);
  });
}

Lease Gateway::grant(std::chrono::seconds lifetime) {
  const auto request = fmt::format(R"({{"TTL":"{}"}})", lifetime.count());
  return call("/v3/lease/grant", request, [](const Json& answer) {
    const Lease lease = number(answer, "ID");
    if (lease == 0) throw Failure(not_etcd);
    return lease;
  });
}

bool Gateway::renew(Lease lease) {
  return call("/v3/lease/keepalive", lease_json(lease),
              [](const Json& answer) { return number(answer, "TTL") > 0; });
}

void Gateway::revoke(Lease lease, Duration timeout) {
  http::Request request = request_for("/v3/lease/revoke", lease_json(lease));
  request.timeout = timeout;
  request.is_interruptible = false;
  (void)client_->send(request);
}

}  // namespace kvactor::backends::etcd
