#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "core/store/bucket.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {

inline constexpr core::store::Limit ample{.timeout = std::chrono::seconds(60)};
inline constexpr const char* some_folder = "kvactor-2/blocks";

/// Bytes that differ with their place, so that a shift shows.
inline std::string varied_text(std::size_t size_bytes) {
  std::string text(size_bytes, '\0');
  char* const bytes = text.data();
  for (std::size_t i = 0; i < size_bytes; ++i) bytes[i] = static_cast<char>(i * 2654435761U >> 13U);
  return text;
}

/// Cuts memory into spans of many sizes, empty ones among them.
template <class Byte>
std::vector<std::span<Byte>> cut_up(std::span<Byte> rest) {
  std::vector<std::span<Byte>> spans;
  for (std::size_t i = 0; !rest.empty(); ++i) {
    spans.push_back(rest.first(std::min(rest.size(), i < 1500 ? i % 7 : rest.size() / 2 + 1)));
    rest = rest.subspan(spans.back().size());
  }
  spans.emplace_back();
  return spans;
}

inline Status put(core::store::Bucket& bucket, const std::string& name, const std::string& text,
                  const core::store::Limit& limit = ample) {
  return bucket.create(some_folder, name, cut_up(std::as_bytes(std::span(text))), limit);
}

inline Result<std::string> get(core::store::Bucket& bucket, const std::string& name,
                               std::uint64_t offset, std::size_t size_bytes,
                               const core::store::Limit& limit = ample) {
  std::string text(size_bytes, '?');
  Status status = bucket.read(some_folder, name, offset,
                              cut_up(std::as_writable_bytes(std::span(text))), limit);
  return {std::move(status), std::move(text)};
}

using SizesByName = std::map<std::string, std::uint64_t>;

inline SizesByName listing(core::store::Bucket& bucket, const std::string& folder = some_folder) {
  const auto listed = bucket.list(folder, ample);
  INFO(listed.message());
  REQUIRE(listed.ok());
  SizesByName sizes;
  for (const auto& [name, size_bytes] : *listed) sizes[name] = size_bytes;
  CHECK(sizes.size() == listed->size());
  return sizes;
}

/// Runs `call(i)` on that many threads at once, and gives their codes.
template <class Call>
std::vector<Code> on_threads(std::size_t count, Call call) {
  std::vector<Code> codes(count);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (std::size_t i = 0; i < codes.size(); ++i) {
    threads.emplace_back([&, i] { codes[i] = call(i).code(); });
  }
  threads.clear();
  return codes;
}

/// What core/store/bucket.hpp promises. The bucket must be empty. `contenders` threads create one
/// object at once.
inline void check_contract(core::store::Bucket& bucket, int contenders = 20) {
  CHECK(listing(bucket).empty());
  CHECK(get(bucket, "a", 0, 1).code() == Code::miss);
  CHECK(bucket.erase(some_folder, "a", ample).ok());

  const std::string large = varied_text(9_MiB + 5);
  CHECK(put(bucket, "a", large).message().empty());
  CHECK(put(bucket, "empty.1", "").ok());
  CHECK(put(bucket, "a", "other").code() == Code::already_stored);
  CHECK(put(bucket, "a", large).code() == Code::already_stored);
  CHECK(bucket.create("kvactor-2/blocks/deeper", "b", {}, ample).ok());
  CHECK(bucket.create("kvactor-2/blocks-2", "c", {}, ample).ok());
  CHECK(listing(bucket) == SizesByName{{"a", large.size()}, {"empty.1", 0}});

  for (const auto& [offset, size_bytes] : std::vector<std::pair<std::size_t, std::size_t>>{
           {0, large.size()}, {1, 1}, {4_MiB - 3, 1_MiB}, {large.size() - 1, 1}, {7, 0}}) {
    const auto read = get(bucket, "a", offset, size_bytes);
    CHECK(read.message().empty());
    CHECK((*read == large.substr(offset, size_bytes)));
  }
  CHECK(get(bucket, "a", large.size() - 1, 2).code() == Code::checksum_mismatch);
  CHECK(get(bucket, "a", large.size() + 1, 1).code() == Code::checksum_mismatch);
  CHECK(get(bucket, "empty.1", 0, 1).code() == Code::checksum_mismatch);
  CHECK(get(bucket, "empty.1", 0, 0).ok());
  CHECK(get(bucket, "none", 0, 0).code() == Code::miss);

  const auto reads = on_threads(20, [&](std::size_t i) -> Status {
    const auto read = get(bucket, "a", i * 1001, 300_KiB);
    return *read == large.substr(i * 1001, 300_KiB) ? read.status() : Status(Code::voided, "");
  });
  CHECK(std::ranges::count(reads, Code::ok) == 20);

  const auto creates = on_threads(contenders, [&](std::size_t i) {
    return put(bucket, "contested", std::string(1000, static_cast<char>('a' + i)));
  });
  REQUIRE(std::ranges::count(creates, Code::ok) == 1);
  CHECK(std::ranges::count(creates, Code::already_stored) == contenders - 1);
  const auto winner = std::ranges::find(creates, Code::ok) - creates.begin();
  CHECK(*get(bucket, "contested", 0, 1000) == std::string(1000, static_cast<char>('a' + winner)));

  const std::atomic<bool> is_cancelled = true;
  CHECK(get(bucket, "a", 0, 1, {ample.timeout, &is_cancelled}).code() == Code::cancelled);
  CHECK(put(bucket, "late", "x", {}).code() == Code::sdk_timeout);

  CHECK(bucket.erase(some_folder, "a", ample).ok());
  CHECK(get(bucket, "a", 0, 1).code() == Code::miss);
  CHECK(listing(bucket) == SizesByName{{"contested", 1000}, {"empty.1", 0}});
  CHECK(put(bucket, "a", "again").ok());
  CHECK(*get(bucket, "a", 0, 5) == "again");
}

}  // namespace kvactor::test
