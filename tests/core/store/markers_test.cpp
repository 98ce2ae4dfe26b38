#include "core/store/markers.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <random>

#include <fmt/format.h>

#include "tests/support/catch.hpp"
#include "tests/support/seeds.hpp"
#include "tests/support/sim_bucket.hpp"

namespace kvactor::test {
namespace {

using namespace core::store;

constexpr Key marked_cache{1, 2};

/// A node that reads and writes one log. Each removal names one block, by its key's `low`.
struct LogUser {
  explicit LogUser(Bucket& its_bucket) : bucket(its_bucket) {}

  Status read() { return read_logs(bucket, logs, {}).status(); }
  Status remove(std::uint64_t low) {
    return append_marker(bucket, logs, marked_cache, {{{0, low}}}, low + 2, {}).status();
  }
  Status compact() { return core::store::compact(bucket, marked_cache, known(), {}); }
  KnownLog& known() { return logs.at(marked_cache); }
  const RemovalLog& log() { return *known().log; }
  bool has_removed(std::uint64_t low) { return log().has_removed({{0, low}, 0}, {}); }

  Bucket& bucket;
  KnownLogs logs{{marked_cache, {}}};
};

/// Adds so many markers quickly, as if one writer had made them, and compacts the log.
void add_markers(SimBucket& bucket, std::uint64_t count, bool compacts) {
  const auto hook = std::exchange(bucket.on_call, nullptr);
  LogUser writer(bucket);
  REQUIRE(writer.read().ok());
  const Position end = writer.log().end();
  const auto items = std::make_shared<std::vector<core::Item>>(1, core::Item{{1, 1}});
  for (std::uint64_t number = end.count + 1; number <= end.count + count; ++number) {
    const std::string bytes =
        Marker{marked_cache, {number, end.count == 0 ? 77 : end.id}, 0, 0, {{number, items}}}
            .encode();
    REQUIRE(bucket
                .create(markers_folder, MarkerName{marked_cache, number}.text(),
                        std::array{std::as_bytes(std::span(bytes))}, {})
                .ok());
  }
  if (compacts) REQUIRE((writer.read().ok() && writer.compact().ok()));
  bucket.on_call = hook;
}

/// Runs `others` before the call with this number, counted from 1.
void before_call(SimBucket& bucket, int number, std::function<void()> others) {
  bucket.on_call = [left = std::make_shared<int>(number), others = std::move(others)](
                       SimBucket::Call, const std::string&) {
    if (--*left == 0) others();
    return SimBucket::Fault::none;
  };
}

/// Its listings take time, so each may or may not have what is made or erased meanwhile.
class PagedBucket final : public Bucket {
 public:
  PagedBucket(Bucket& inner, std::function<bool()> has_changed_one)
      : inner_(inner), has_changed_one_(std::move(has_changed_one)) {}

  Result<std::vector<Listed>> list(const std::string& folder, const Limit& limit) override {
    const auto first = inner_.list(folder, limit);
    const auto second = inner_.list(folder, limit);
    if (!first || !second) return first ? second : first;
    std::map<std::string, std::pair<Listed, int>> seen;
    for (const auto* listing : {&*first, &*second}) {
      for (const Listed& each : *listing)
        ++seen.try_emplace(each.name, each, 0).first->second.second;
    }
    std::vector<Listed> listed;
    for (const auto& [name, found] : seen) {
      if (found.second == 2 || has_changed_one_()) listed.push_back(found.first);
    }
    return listed;
  }
  Status read(const std::string& folder, const std::string& name, std::uint64_t offset,
              std::span<const std::span<std::byte>> memory, const Limit& limit) override {
    return inner_.read(folder, name, offset, memory, limit);
  }
  Status create(const std::string& folder, const std::string& name,
                std::span<const std::span<const std::byte>> bytes, const Limit& limit) override {
    return inner_.create(folder, name, bytes, limit);
  }
  Status erase(const std::string& folder, const std::string& name, const Limit& limit) override {
    return inner_.erase(folder, name, limit);
  }

 private:
  Bucket& inner_;
  std::function<bool()> has_changed_one_;
};

}  // namespace

TEST_CASE("Two writers that want the same number both get their markers in") {
  SimBucket bucket;
  LogUser one(bucket);
  LogUser other(bucket);
  before_call(bucket, GENERATE(1, 2, 3, 4, 5), [&] { REQUIRE(other.remove(2).ok()); });
  REQUIRE(one.remove(1).ok());
  REQUIRE((one.read().ok() && other.read().ok()));
  for (LogUser* user : {&one, &other}) {
    CHECK((user->has_removed(1) && user->has_removed(2)));
    CHECK((user->log().end().count == 2 && user->log().floor() == 0));
  }
}

TEST_CASE("A writer that is behind does not take the number of a deleted marker") {
  SimBucket bucket;
  LogUser behind(bucket);
  LogUser ahead(bucket);
  REQUIRE((behind.remove(1).ok() && ahead.remove(2).ok() && ahead.remove(3).ok()));
  bucket.objects.erase(bucket.named(".marker")[1]);
  REQUIRE((behind.remove(4).ok() && ahead.read().ok()));
  CHECK(behind.log().floor() == 2);
  CHECK(ahead.has_removed(4));
}

TEST_CASE("A create that was sent twice makes one marker") {
  SimBucket bucket;
  bucket.on_call = [](SimBucket::Call, const std::string&) { return SimBucket::Fault::repeated; };
  REQUIRE(LogUser(bucket).remove(1).ok());
  CHECK(bucket.named(".marker").size() == 1);
}

TEST_CASE("A compaction at any point of a reading loses no removal, and is no reset") {
  SimBucket bucket;
  LogUser reader(bucket);
  for (const std::uint64_t low : {1, 2, 3}) REQUIRE(LogUser(bucket).remove(low).ok());
  before_call(bucket, GENERATE(1, 2, 3, 4, 5), [&] {
    add_markers(bucket, 40, true);
    REQUIRE(LogUser(bucket).remove(4).ok());
  });
  REQUIRE((reader.read().ok() && reader.read().ok()));
  for (const std::uint64_t low : {1, 2, 3, 4}) CHECK(reader.has_removed(low));
  CHECK(reader.log().floor() == 0);
}

TEST_CASE("A compaction at any point of a writing does not lose that marker") {
  SimBucket bucket;
  LogUser writer(bucket);
  REQUIRE(writer.remove(1).ok());
  before_call(bucket, GENERATE(1, 2, 3, 4, 5), [&] { add_markers(bucket, 40, true); });
  REQUIRE(writer.remove(2).ok());
  LogUser fresh(bucket);
  REQUIRE(fresh.read().ok());
  CHECK((fresh.has_removed(1) && fresh.has_removed(2) && fresh.log().floor() == 0));
}

TEST_CASE("A first listing that a whole compaction overlaps is not taken for an empty log") {
  SimBucket bucket;
  REQUIRE(LogUser(bucket).remove(1).ok());
  PagedBucket paged(bucket, [] { return false; });
  before_call(bucket, 2, [&] { add_markers(bucket, 40, true); });
  LogUser reader(paged);
  reader.known().is_in_doubt = true;
  REQUIRE(reader.read().ok());
  CHECK(reader.has_removed(1));
}

TEST_CASE("A reading that fails leaves the log as it was") {
  SimBucket bucket;
  for (const std::uint64_t low : {1, 2}) REQUIRE(LogUser(bucket).remove(low).ok());
  before_call(bucket, GENERATE(1, 2, 3), [&] { bucket.is_down = true; });
  LogUser reader(bucket);
  CHECK(reader.read().code() == Code::unreachable);
  CHECK(reader.log().end().count == 0);
}

TEST_CASE("However writers, readers and compactions overlap, each removal holds for all") {
  const std::uint64_t seed = GENERATE(range<std::uint64_t>(0, seed_count(8)));
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  SimBucket bucket;
  PagedBucket paged(bucket, [&] { return random() % 2 < seed % 3; });
  add_markers(bucket, random() % 2 * 40, false);
  std::deque<LogUser> idle;
  for (int user = 0; user < 4; ++user) idle.emplace_back(paged);
  std::uint64_t last_low = 0;
  std::vector<std::uint64_t> removed;

  // Whoever is in the middle of a call is not idle.
  const auto act = [&] {
    if (random() % 6 == 0) return add_markers(bucket, 34, random() % 2 == 0);
    if (idle.empty()) return;
    LogUser user = idle.front();
    idle.pop_front();
    // Only a node that lists all the time may miss something once.
    user.known().is_in_doubt = random() % 2 == 0;
    const std::vector<std::uint64_t> before =
        user.known().is_in_doubt ? removed : std::vector<std::uint64_t>();
    const std::uint64_t low = random() % 2 == 0 ? ++last_low : 0;
    if (low != 0 ? user.remove(low).ok() : user.read().ok()) {
      if (low != 0) removed.push_back(low);
      REQUIRE(user.log().floor() == 0);
      REQUIRE_FALSE(user.known().is_replaced);
      for (const std::uint64_t each : before) REQUIRE(user.has_removed(each));
      if (user.known().listed.size() > 40 && random() % 2 == 0) (void)user.compact();
    }
    random() % 2 == 0 ? idle.push_back(user) : idle.push_front(user);
  };
  int interruptions = 0;
  bucket.on_call = [&](SimBucket::Call call, const std::string&) {
    if (interruptions < 3 && random() % (call == SimBucket::Call::list ? 4 : 30) == 0) {
      ++interruptions;
      act();
    }
    if (call != SimBucket::Call::create) return SimBucket::Fault::none;
    return std::array{SimBucket::Fault::none, SimBucket::Fault::none, SimBucket::Fault::repeated,
                      SimBucket::Fault::answer_lost}[random() % 4];
  };
  for (int round = 0; round < 12; ++round) {
    interruptions = 0;
    act();
  }

  bucket.on_call = nullptr;
  idle.emplace_back(bucket);
  for (LogUser& user : idle) {
    REQUIRE(user.read().ok());
    CHECK(user.log().summary(marked_cache, user.log().end().count).encode() ==
          idle.front().log().summary(marked_cache, user.log().end().count).encode());
    for (const std::uint64_t each : removed) CHECK(user.has_removed(each));
  }
}

}  // namespace kvactor::test
