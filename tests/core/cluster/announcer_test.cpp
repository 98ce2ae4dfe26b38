#include "core/cluster/announcer.hpp"

#include <array>

#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

/// A directory and its announcer.
struct Announcing {
  void store(std::uint64_t number) {
    const std::array items{core::Item{{0, number}}};
    std::vector<Code> codes = directory.reserve(number, items);
    directory.confirm(number, items, codes);
    const std::vector<Code> confirmed = codes;
    directory.settle(number, items, confirmed, codes);
  }

  core::cluster::Announcer::Batch next(bool is_awaited) {
    return announcer.next(true, is_awaited).value();  // NOLINT(bugprone-unchecked-optional-access)
  }

  core::Directory directory{1};
  core::cluster::Announcer announcer{directory};
};

TEST_CASE("a batch that nobody waits for is acknowledged with the next one") {
  Announcing node;
  CHECK(node.next(false).needs_reply);  // It is the inventory.
  node.announcer.acknowledge();

  node.store(1);
  const auto unanswered = node.next(false);
  CHECK_FALSE(unanswered.needs_reply);
  CHECK(unanswered.changes.size() == 1);
  CHECK_FALSE(node.announcer.is_acknowledged(node.announcer.position()));

  // The next needs a reply although it may be empty, or nobody may wait for it either.
  const bool has_change = GENERATE(false, true);
  if (has_change) node.store(2);
  const auto answered = node.next(!has_change);
  CHECK(answered.needs_reply);
  CHECK(answered.sequence == unanswered.sequence + 1);
  CHECK(answered.changes.size() == (has_change ? 1U : 0U));
  node.announcer.acknowledge();
  CHECK(node.announcer.is_acknowledged(node.announcer.position()));
  CHECK_FALSE(node.announcer.next(true, true).has_value());

  node.store(3);
  CHECK(node.next(true).needs_reply);
}

}  // namespace
}  // namespace kvactor::test
