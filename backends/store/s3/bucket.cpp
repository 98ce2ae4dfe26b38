#include "backends/store/s3/bucket.hpp"

#include <set>
#include <utility>

#include "backends/store/s3/range_receiver.hpp"
#include "backends/store/s3/requester.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::backends::store::s3 {
namespace {

using core::store::Limit;
using core::store::Listed;

class S3Bucket final : public core::store::Bucket {
 public:
  explicit S3Bucket(Settings settings) : place_(settings.place), requester_(std::move(settings)) {}

  Result<std::vector<Listed>> list(const std::string& folder, const Limit& given) override {
    // It bounds the memory that a server with an endless listing can make this take.
    constexpr std::size_t most_pages = 20'000;
    const CallLimit limit(given);
    const std::string prefix = key_of(folder, "");
    Page page;
    Request request{.method = "GET",
                    .query = {{"list-type", "2"}, {"delimiter", "/"}, {"prefix", prefix}}};
    request.accept = [&](const http::Response& response) {
      auto read = read_page(response.body, prefix);
      page = std::move(*read);
      return read.status();
    };
    std::vector<Listed> objects;
    for (std::set<std::string> tokens; tokens.size() < most_pages;) {
      if (Status status = requester_.send(request, limit); !status) return status;
      objects.insert(objects.end(), std::make_move_iterator(page.objects.begin()),
                     std::make_move_iterator(page.objects.end()));
      if (page.next_token.empty()) return objects;
      if (!tokens.insert(page.next_token).second) break;
      request.query["continuation-token"] = page.next_token;
    }
    return core::refuse(Code::unreachable, "the listing of s3://{}/{} does not end", place_.bucket,
                        prefix);
  }

  Status read(const std::string& folder, const std::string& name, std::uint64_t offset,
              std::span<const std::span<std::byte>> memory, const Limit& limit) override {
    RangeReceiver receiver(offset, memory);
    Request request{
        .method = "GET", .key = key_of(folder, name), .headers = {{"range", receiver.range()}}};
    request.restart = [&] { receiver = RangeReceiver(offset, memory); };
    request.receive = [&](const http::Response& response, std::string_view piece) {
      return receiver.receive(response, piece);
    };
    request.accept = [&](const http::Response& response) { return receiver.verdict(response); };
    Status status = requester_.send(request, CallLimit(limit));
    const bool lacks_nothing =
        status.code() == Code::checksum_mismatch && receiver.size_bytes() == 0;
    return lacks_nothing ? Status() : status;
  }

  Status create(const std::string& folder, const std::string& name,
                std::span<const std::span<const std::byte>> bytes, const Limit& limit) override {
    return requester_.send(
        {.method = "PUT",
         .key = key_of(folder, name),
         .headers = {{"content-type", "application/octet-stream"}, {"if-none-match", "*"}},
         .body = bytes},
        CallLimit(limit));
  }

  Status erase(const std::string& folder, const std::string& name, const Limit& limit) override {
    Status status =
        requester_.send({.method = "DELETE", .key = key_of(folder, name)}, CallLimit(limit));
    return status.code() == Code::miss ? Status() : status;
  }

 private:
  [[nodiscard]] std::string key_of(const std::string& folder, const std::string& name) const {
    return fmt::format("{}{}/{}", place_.prefix, folder, name);
  }

  core::store::S3Url place_;
  Requester requester_;
};

}  // namespace

Result<std::shared_ptr<core::store::Bucket>> open_bucket(const Options& options) {
  auto settings = resolve(options);
  if (!settings) return settings.status();
  // A missing libcurl should show at the start.
  if (const auto client = http::make_client(std::nullopt); !client) return client.status();
  return std::shared_ptr<core::store::Bucket>(std::make_shared<S3Bucket>(*std::move(settings)));
}

}  // namespace kvactor::backends::store::s3
