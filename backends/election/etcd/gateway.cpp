#include "backends/election/etcd/gateway.hpp"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <fmt/core.h>
#include <nlohmann/json.hpp>
#include <sys/eventfd.h>

// The gateway writes bytes in base64 and 64-bit numbers as strings, and leaves out every field that
// is zero, false or empty.

namespace kvactor::backends::etcd {
namespace {

using Json = nlohmann::json;

constexpr const char* not_etcd = "its answer is not that of etcd's v3 JSON gateway";
constexpr std::size_t max_quoted_bytes = 200;

bool is_printable(char byte) {
  return absl::ascii_isprint(static_cast<unsigned char>(byte));
}

std::string quote(std::string text) {
  text.resize(std::min(text.size(), max_quoted_bytes));
  std::erase_if(text, [](char byte) { return !is_printable(byte); });
  return text;
}

/// What a call returned, which a streaming call wraps once more.
Json unwrap(const Endpoint::Answer& answer) {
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

std::string naming(Lease lease) {
  return fmt::format(R"({{"ID":"{}"}})", lease);
}

}  // namespace

Gateway::Gateway(const std::vector<std::string>& endpoints, const Trust& trust, Duration timeout)
    : timeout_(timeout) {
  if (endpoints.empty()) throw Failure("cluster.etcd names no endpoint", Code::invalid_config);
  endpoints_.reserve(endpoints.size());
  for (const auto& name : endpoints) endpoints_.emplace_back(name, trust);
}

template <class Read>
auto Gateway::call(const std::string& path, const std::string& request, Read read) {
  std::string causes;
  auto code = Code::unreachable;
  for (std::size_t tried = 0; tried < endpoints_.size(); ++tried) {
    Endpoint& endpoint = endpoints_[current_];
    causes += fmt::format("{}{} (", tried == 0 ? "" : ", ", endpoint.name());
    try {
      return read(unwrap(endpoint.post(path, request, timeout_, interruption_.number())));
    } catch (const Failure& failure) {
      if (failure.code() == Code::cancelled) throw;
      if (failure.code() == Code::bad_credential) code = failure.code();
      causes += failure.what();
    } catch (const std::exception&) {
      causes += not_etcd;
    }
    causes += ')';
    endpoint.disconnect();
    current_ = (current_ + 1) % endpoints_.size();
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
  return call("/v3/lease/keepalive", naming(lease),
              [](const Json& answer) { return number(answer, "TTL") > 0; });
}

void Gateway::revoke(Lease lease, Duration timeout) {
  endpoints_[current_].post("/v3/lease/revoke", naming(lease), timeout);
}

void Gateway::interrupt() {
  eventfd_write(interruption_.number(), 1);
}

}  // namespace kvactor::backends::etcd
