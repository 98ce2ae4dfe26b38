#include "tests/backends/store/fake_s3.hpp"

#include <cstdio>
#include <fstream>

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

std::string in_xml(const std::string& text) {
  return absl::StrReplaceAll(text, {{"&", "&amp;"}, {"<", "&lt;"}});
}

std::string id_of(const Asked& asked) {
  const auto found = asked.headers.find("authorization");
  if (found == asked.headers.end()) return {};
  const std::string scope = found->second.substr(found->second.find('=') + 1);
  return scope.substr(0, scope.find('/'));
}

Answer range_of(const std::string& object, const std::string& range) {
  const std::size_t first = std::stoul(range.substr(range.find('=') + 1));
  const std::size_t last = std::stoul(range.substr(range.find('-') + 1));
  if (first >= object.size()) return s3_error(416, "InvalidRange");
  const std::string bytes = object.substr(first, last - first + 1);
  return {206,
          bytes,
          {fmt::format("Content-Range: bytes {}-{}/{}", first, first + bytes.size() - 1,
                       object.size())}};
}

}  // namespace

Answer s3_error(int status, const std::string& code, const std::string& message) {
  return {status, fmt::format("<?xml version=\"1.0\"?>\n<Error><Code>{}</Code><Message>{}</Message>"
                              "<RequestId>1</RequestId></Error>",
                              code, message)};
}

FakeS3::FakeS3(const std::string& pem)
    : server([this](const Asked& asked) { return answer(asked); }, pem) {
  options.url = "s3://kv/pre";
  options.endpoint = server.url();
  options.variables = {{"HOME", home_.path()},
                       {"AWS_EC2_METADATA_DISABLED", "true"},
                       {"AWS_ENDPOINT_URL", server.url()}};
  options.timing = {.first_pause = std::chrono::microseconds(10),
                    .shortest_stall = std::chrono::seconds(60),
                    .longest_stall = std::chrono::seconds(60),
                    .key_recheck = Duration::zero()};
}

void FakeS3::script(std::deque<Answer> answers) {
  const std::scoped_lock lock(mutex_);
  script_ = std::move(answers);
}

void FakeS3::guard(std::function<std::optional<Answer>(const Asked&)> check) {
  const std::scoped_lock lock(mutex_);
  guard_ = std::move(check);
}

void FakeS3::accept_only(const std::string& id, const std::string& error) {
  guard([=](const Asked& asked) -> std::optional<Answer> {
    if (id_of(asked) == id) return std::nullopt;
    return s3_error(error == "ExpiredToken" ? 400 : 403, error);
  });
}

void FakeS3::add_object(const std::string& key, const std::string& bytes) {
  const std::scoped_lock lock(mutex_);
  objects_[key] = bytes;
}

std::shared_ptr<core::store::Bucket> FakeS3::open() const {
  const auto bucket = backends::store::s3::open_bucket(options);
  INFO(bucket.message());
  REQUIRE(bucket.ok());
  return *bucket;
}

std::string FakeS3::write(const std::string& name, const std::string& text) const {
  const std::filesystem::path path = home_.path() / name;
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << text;
  return path;
}

std::string FakeS3::last_id() {
  return id_of(server.requests().back());
}

Answer FakeS3::answer(const Asked& asked) {
  const std::scoped_lock lock(mutex_);
  if (!script_.empty()) {
    Answer next = std::move(script_.front());
    script_.pop_front();
    return next;
  }
  if (auto refusal = guard_ ? guard_(asked) : std::nullopt) return *refusal;
  const std::string path = (asked.headers.at("host").starts_with("kv.") ? "/kv" : "") + asked.path;
  if (!(path + "/").starts_with("/kv/")) return s3_error(404, "NoSuchBucket");
  if (asked.query.contains("list-type")) return list(asked);

  const std::string key = percent_decoded(path.substr(4));
  if (asked.method == "PUT") {
    const bool is_refused = asked.headers.contains("if-none-match") && objects_.contains(key);
    if (is_refused) return s3_error(412, "PreconditionFailed");
    objects_[key] = asked.body;
    return {};
  }
  if (asked.method == "DELETE") {
    objects_.erase(key);
    return {204};
  }
  if (!objects_.contains(key)) return s3_error(404, "NoSuchKey");
  return range_of(objects_.at(key), asked.headers.at("range"));
}

Answer FakeS3::list(const Asked& asked) {
  // Real tokens have such characters.
  const std::string mark = "+/= &";
  const std::string& prefix = asked.query.at("prefix");
  const auto token = asked.query.find("continuation-token");
  auto next =
      objects_.lower_bound(token == asked.query.end() ? prefix : token->second.substr(mark.size()));
  const auto has_next = [&] { return next != objects_.end() && next->first.starts_with(prefix); };
  std::string xml;
  for (int count = 0; count < 2 && has_next(); ++count, ++next) {
    if (next->first.find('/', prefix.size()) != std::string::npos) continue;
    xml += fmt::format("<Contents><Key>{}</Key><Size>{}</Size></Contents>", in_xml(next->first),
                       next->second.size());
  }
  if (has_next()) {
    xml += fmt::format("<NextContinuationToken>{}</NextContinuationToken>",
                       in_xml(mark + next->first));
  }
  return {200, fmt::format("<ListBucketResult xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">"
                           "<IsTruncated>{}</IsTruncated>{}</ListBucketResult>",
                           has_next(), xml)};
}

}  // namespace kvactor::test
