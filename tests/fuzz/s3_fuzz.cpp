// What an S3 server answers, and AWS's shared files.

#include <array>

#include <fmt/format.h>

#include "backends/store/aws/files.hpp"
#include "backends/store/names.hpp"
#include "backends/store/s3/answers.hpp"
#include "backends/store/s3/range_receiver.hpp"
#include "core/store/url.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace kvactor::fuzz {
namespace {

namespace store = backends::store;

void check_page(const std::string& xml) {
  const auto page = store::s3::read_page(xml, "p/");
  if (!accepted(page)) return;
  for (const auto& object : page->objects) FUZZ_CHECK(store::is_object_name(object.name));
}

void check_refusal(Input input) {
  const int status = input.take<std::uint16_t>();
  const auto refusal = store::s3::read_refusal({status, std::string(input.rest())});
  FUZZ_CHECK(refusal.code != Code::ok);
  FUZZ_CHECK(refusal.region.empty() || core::store::is_region(refusal.region));
}

/// The server sends any stretch of an object whose bytes are their own places, and says so truly.
void check_range(Input input) {
  const std::uint8_t offset = input.take();
  std::vector<std::byte> first(input.take() % 8);
  std::vector<std::byte> second(input.take() % 8);
  const std::array memory{std::span(first), std::span(second)};
  store::s3::RangeReceiver receiver(offset, memory);
  unsigned place = input.take();
  const std::string rest_of_header(input.take_until("\n"));
  const backends::http::Response response{
      206, "", {{"content-range", fmt::format("bytes {}-{}", place, rest_of_header)}}};
  for (bool is_wanted = true; is_wanted && !input.empty();) {
    std::string piece(input.take(), '\0');
    for (char& each : piece) each = static_cast<char>(place++);
    is_wanted = receiver.receive(response, piece);
  }
  if (!accepted(receiver.verdict(response))) return;
  first.insert(first.end(), second.begin(), second.end());
  for (std::size_t i = 0; i < first.size(); ++i) {
    FUZZ_CHECK(first[i] == static_cast<std::byte>(offset + i));
  }
}

}  // namespace

std::vector<std::string> seeds() {
  return {
      "l<ListBucketResult><IsTruncated>true</IsTruncated><Contents><Key>p/a</Key><Size>1</Size>"
      "</Contents><NextContinuationToken>&amp;</NextContinuationToken></ListBucketResult>",
      "e" + bytes_of(std::uint16_t{400}) +
          "<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region></Error>",
      "r\x05\x03\x04\x02"
      "20/30\n\x04\x02\x10",
      "f\xEF\xBB\xBF[profile \"a\"] # b\r\ns3 =\n  key: 'c' ; d",
  };
}

void run(std::string_view input) {
  Input rest(input);
  const char kind = rest.take<char>();
  if (kind == 'l') check_page(std::string(rest.rest()));
  if (kind == 'e') check_refusal(rest);
  if (kind == 'r') check_range(rest);
  if (kind == 'f') (void)accepted(store::aws::parse_shared_file(rest.rest()));
}

}  // namespace kvactor::fuzz
