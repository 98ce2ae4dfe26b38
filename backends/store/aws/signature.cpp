#include "backends/store/aws/signature.hpp"

#include <array>
#include <new>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/time/time.h>
#include <fmt/format.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include "backends/process/fork.hpp"
#include "backends/tls/openssl.hpp"

namespace kvactor::backends::store::aws {
namespace {

using Digest = std::array<unsigned char, SHA256_DIGEST_LENGTH>;

const unsigned char* bytes_in(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

std::string hex_sha256(std::string_view text) {
  Digest digest{};
  if (SHA256(bytes_in(text), text.size(), digest.data()) == nullptr) throw std::bad_alloc();
  return absl::BytesToHexString(std::string(digest.begin(), digest.end()));
}

std::string hmac(const std::string& key, std::string_view text) {
  Digest digest{};
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), bytes_in(text), text.size(),
           digest.data(), nullptr) == nullptr) {
    throw std::bad_alloc();
  }
  return {digest.begin(), digest.end()};
}

void sign(Unsigned& request, const Keys& keys, const std::string& region, absl::Time now) {
  const std::string time = absl::FormatTime("%Y%m%dT%H%M%SZ", now, absl::UTCTimeZone());
  const std::string payload = request.has_body ? "UNSIGNED-PAYLOAD" : hex_sha256("");
  request.headers["x-amz-date"] = time;
  request.headers["x-amz-content-sha256"] = payload;
  if (!keys.token.empty()) request.headers["x-amz-security-token"] = keys.token;

  std::string lines;
  std::string names;
  for (const auto& [name, value] : request.headers) {
    lines += fmt::format("{}:{}\n", name, value);
    names += (names.empty() ? "" : ";") + name;
  }
  const std::string canonical = fmt::format("{}\n{}\n{}\n{}\n{}\n{}", request.method, request.path,
                                            request.query, lines, names, payload);
  const std::string day = time.substr(0, time.find('T'));
  const std::string scope = fmt::format("{}/{}/s3/aws4_request", day, region);
  const std::string key =
      hmac(hmac(hmac(hmac("AWS4" + keys.secret, day), region), "s3"), "aws4_request");
  const std::string signature =
      hmac(key, fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time, scope, hex_sha256(canonical)));
  request.headers["authorization"] =
      fmt::format("AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}", keys.id,
                  scope, names, absl::BytesToHexString(signature));
}

}  // namespace

std::string encoded(std::string_view text, std::string_view kept) {
  std::string result;
  for (const char each : text) {
    if (absl::ascii_isalnum(each) || std::string_view("-._~").find(each) != text.npos ||
        kept.find(each) != text.npos) {
      result += each;
    } else {
      result += fmt::format("%{:02X}", static_cast<unsigned char>(each));
    }
  }
  return result;
}

std::string query_of(const Fields& parameters) {
  std::string query;
  for (const auto& [name, value] : parameters) {
    query += fmt::format("{}{}={}", query.empty() ? "" : "&", encoded(name), encoded(value));
  }
  return query;
}

Result<std::vector<std::string>> signed_headers(Unsigned request, const Keys& keys,
                                                const std::string& region,
                                                std::chrono::system_clock::time_point now) {
  if (!keys.id.empty()) {
    const ExitGuard step;
    if (step.is_too_late()) return Status(Code::cancelled, "this process is exiting");
    const ForkHold hold;
    sign(request, keys, region, absl::FromChrono(now));
  }
  std::vector<std::string> lines;
  for (const auto& [name, value] : request.headers) {
    lines.push_back(fmt::format("{}: {}", name, value));
  }
  return lines;
}

}  // namespace kvactor::backends::store::aws
