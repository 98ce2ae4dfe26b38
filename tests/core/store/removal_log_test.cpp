#include "core/store/removal_log.hpp"

#include "core/model/limits.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

using core::store::Marker;
using core::store::RemovalLog;

constexpr Key logged_cache{7, 7};
constexpr std::uint64_t log_id = 99;

/// It removes so many blocks, whose keys have its number as their `high`.
Marker removal_of(std::uint64_t number, std::size_t blocks) {
  const auto items = std::make_shared<std::vector<core::Item>>(blocks);
  for (std::size_t i = 0; i < blocks; ++i) (*items)[i].key = {number, i};
  return {logged_cache, {number, log_id}, 0, 0, {{number, items}}};
}

}  // namespace

TEST_CASE("A marker covers what was written before it, and nothing later") {
  RemovalLog log;
  for (const std::uint64_t number : {1, 2, 3}) log.add(removal_of(number, 1));
  CHECK(log.has_removed({{2, 0}, 0}, {}));
  CHECK(log.has_removed({{2, 0}, 0}, {1, log_id}));
  CHECK_FALSE(log.has_removed({{2, 0}, 0}, {2, log_id}));
  CHECK_FALSE(log.has_removed({{2, 0}, 1}, {}));

  log.add({logged_cache, {4, log_id}, 4});
  CHECK(log.standing_of({}) == RemovalLog::Standing::dead);
  CHECK(log.standing_of({3, log_id}) == RemovalLog::Standing::dead);
  CHECK(log.standing_of({4, log_id}) == RemovalLog::Standing::live);
  CHECK(log.standing_of({5, log_id}) == RemovalLog::Standing::unknown);
  CHECK(log.standing_of({4, log_id + 1}) == RemovalLog::Standing::unknown);
}

TEST_CASE("Beyond its limit, a log drops everything from before its oldest removal") {
  constexpr std::uint64_t full = RemovalLog::max_removed_items / core::batch_items;
  RemovalLog log;
  for (std::uint64_t number = 1; number <= full; ++number) {
    log.add(removal_of(number, core::batch_items));
  }
  CHECK(log.floor() == 0);
  CHECK(log.has_removed({{1, 0}, 0}, {}));
  // A cluster follows one batch at a time.
  CHECK(log.step_from({}, 1).to == core::store::Position{1, log_id});

  log.add(removal_of(full + 1, 1));
  CHECK(log.floor() == 1);
  CHECK(log.standing_of({}) == RemovalLog::Standing::dead);
  CHECK(log.standing_of({1, log_id}) == RemovalLog::Standing::live);
  CHECK(log.has_removed({{2, 0}, 0}, {1, log_id}));
  CHECK(log.step_from({}, 1).is_reset);
  CHECK_FALSE(log.step_from({1, log_id}, 1).is_reset);

  const std::optional<Marker> summary =
      Marker::decode(log.summary(logged_cache, full + 1).encode(), {logged_cache, full + 1, true});
  REQUIRE(summary.has_value());
  CHECK((summary->floor == 1 && summary->removals.size() == full));
}

TEST_CASE("A marker with any damage, or under another name, is not read") {
  const std::string bytes = removal_of(3, 2).encode();
  CHECK(Marker::decode(bytes, {logged_cache, 3}));
  CHECK_FALSE(Marker::decode(bytes, {logged_cache, 4}));
  CHECK_FALSE(Marker::decode(bytes, {{7, 8}, 3}));
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    std::string damaged = bytes;
    damaged[at] ^= 1;
    CHECK_FALSE(Marker::decode(damaged, {logged_cache, 3}));
    CHECK_FALSE(Marker::decode(bytes.substr(0, at), {logged_cache, 3}));
  }
}

}  // namespace kvactor::test
