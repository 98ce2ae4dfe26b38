#include "backends/store/s3/answers.hpp"

#include <algorithm>
#include <initializer_list>
#include <string_view>
#include <utility>

#include <absl/strings/numbers.h>
#include <fmt/format.h>
#include <pugixml.hpp>

#include "backends/store/names.hpp"
#include "core/store/url.hpp"

namespace kvactor::backends::store::s3 {
namespace {

using Remedy = Refusal::Remedy;

/// `error` is S3's code, and is empty if the answer is not S3's, such as a gateway's.
std::pair<Code, Remedy> meaning_of(int status, std::string_view error) {
  const auto is = [error](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, error) > 0;
  };
  if (status == 404 && is({"NoSuchKey"})) return {Code::miss, Remedy::none};
  // Older versions of MinIO answer 304.
  if (status == 412 || status == 304) return {Code::already_stored, Remedy::none};
  if (status == 416) return {Code::checksum_mismatch, Remedy::none};
  if (status == 507 || error.ends_with("QuotaExceeded")) return {Code::no_space, Remedy::none};
  if (is({"RequestTimeTooSkewed"})) return {Code::bad_credential, Remedy::servers_time};
  // S3 sends this while the name of a new bucket is not known everywhere yet.
  if (status == 307) return {Code::unreachable, Remedy::other_region};
  if (status / 100 == 3 ||
      is({"AuthorizationHeaderMalformed", "InvalidRegion", "IllegalLocationConstraintException"})) {
    return {Code::invalid_config, Remedy::other_region};
  }
  if (status == 401 || status == 403 ||
      is({"ExpiredToken", "InvalidToken", "TokenRefreshRequired"})) {
    return {Code::bad_credential, Remedy::other_keys};
  }
  // A 409 means that another request on the same object is under way.
  if ((status >= 500 && status != 501 && status != 505) || status == 408 || status == 409 ||
      status == 429 || error.starts_with("Throttl") || error.starts_with("KMS.Throttl") ||
      is({"RequestTimeout", "IncompleteBody", "SlowDown"})) {
    return {Code::unreachable, Remedy::wait};
  }
  return {error.empty() && status != 501 ? Code::unreachable : Code::invalid_config, Remedy::none};
}

Status malformed_page(const char* why) {
  return {Code::unreachable, fmt::format("its listing {}", why)};
}

}  // namespace

Refusal read_refusal(const http::Response& response) {
  pugi::xml_document xml;
  xml.load_buffer(response.body.data(), response.body.size());
  const pugi::xml_node error = xml.child("Error");
  const std::string_view name = error.child_value("Code");
  const auto [code, remedy] = meaning_of(response.status, name);
  Refusal refusal{code, remedy, fmt::format("HTTP {}", response.status)};
  if (!name.empty()) refusal.words += fmt::format(" {}: {}", name, error.child_value("Message"));
  for (std::string region :
       {std::string(error.child_value("Region")), response.header("x-amz-bucket-region")}) {
    if (core::store::is_region(region)) refusal.region = std::move(region);
  }
  return refusal;
}

Result<Page> read_page(const std::string& xml, const std::string& prefix) {
  // S3 sends its status first, so even a 200 can have a body that is cut short or an error.
  pugi::xml_document document;
  if (!document.load_buffer(xml.data(), xml.size())) return malformed_page("is not whole XML");
  const pugi::xml_node result = document.child("ListBucketResult");
  const std::string_view is_truncated = result.child_value("IsTruncated");
  if (is_truncated != "true" && is_truncated != "false") return malformed_page("is not S3's");

  Page page;
  if (is_truncated == "true") {
    page.next_token = result.child_value("NextContinuationToken");
    if (page.next_token.empty()) {
      return Status(Code::invalid_config, "it lists in pages, but not as ListObjectsV2 does");
    }
  }
  for (const pugi::xml_node entry : result.children("Contents")) {
    const std::string_view key = entry.child_value("Key");
    std::uint64_t size_bytes = 0;
    if (!key.starts_with(prefix)) return malformed_page("has a key outside the prefix");
    const std::string_view name = key.substr(prefix.size());
    if (!is_object_name(name)) continue;
    if (!absl::SimpleAtoi(entry.child_value("Size"), &size_bytes)) {
      return malformed_page("has an object without a size");
    }
    page.objects.push_back({std::string(name), size_bytes});
  }
  return page;
}

}  // namespace kvactor::backends::store::s3
