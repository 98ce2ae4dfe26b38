#include "core/pool/budget.hpp"

#include <optional>
#include <utility>

#include "core/pool/share.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

TEST_CASE("the budget's limits leave each other the room that they need", "[budget]") {
  const auto pool_bytes =
      GENERATE(as<std::uint64_t>(), 20_KiB, 260_KiB, 1100_KiB, 16_MiB, 1_GiB + 12345, 2048_GiB);
  CAPTURE(pool_bytes);
  const core::Budget budget(pool_bytes);
  const std::uint64_t slabs_bytes = core::Geometry(pool_bytes).data_bytes();

  // Saves have an eighth beside open sessions and a disk that hangs.
  CHECK(budget.sessions_bytes() + budget.spills_bytes() + budget.reads_bytes() + slabs_bytes / 8 <=
        slabs_bytes);
  // A save has a whole window beside open sessions and the spills of its earlier windows.
  CHECK(budget.sessions_bytes() + budget.spills_bytes() + budget.write_window_bytes() <=
        slabs_bytes);
  // Several loads read at once, and one alone can keep the disk busy.
  CHECK(4 * budget.fetch_window_bytes() <= budget.fetches_bytes());
  CHECK(budget.reads_bytes() <= budget.fetch_window_bytes());
  // A node has two loans at once, and leaves as much to the other nodes.
  CHECK(2 * budget.one_loan_bytes() <= budget.loans_per_node_bytes());
  CHECK(2 * budget.loans_per_node_bytes() <= budget.loans_bytes());
  // Readers that are frozen with firm loans leave another node all its loans.
  CHECK(budget.firm_loans_bytes() + budget.loans_per_node_bytes() <= budget.loans_bytes());
  // A frozen sender does not use up the sessions' share, which its blocks arrive in.
  CHECK(2 * core::max_links_per_node * budget.link_window_bytes() <= budget.sessions_bytes());
}

TEST_CASE("a reservation returns its bytes exactly once, however it was moved", "[budget]") {
  core::Share share(100);
  {
    core::Share::Reservation kept;
    {
      core::Share::Reservation first = share.reserve(30, 7);
      first.grow(20);
      first.shrink(10);
      kept = std::move(first);
    }
    CHECK(share.used_by(7) == 40);
    kept = share.reserve(5);
    CHECK(share.used_by(7) == 0);
    CHECK(share.used_bytes() == 5);
    CHECK(share.reservations() == 1);
  }
  CHECK(share.used_bytes() == 0);
  CHECK(share.reservations() == 0);
}

TEST_CASE("a share limits each holder and their sum, but admits one of any size", "[budget]") {
  core::Share share(100, 50);
  CHECK(share.has_room(1000, 1));
  const auto first = share.reserve(40, 1);
  CHECK(share.has_room(10, 1));
  CHECK_FALSE(share.has_room(11, 1));
  CHECK(share.has_room(60, 2));
  CHECK_FALSE(share.has_room(61, 2));
  CHECK_FALSE(share.is_full());
  const auto second = share.reserve(60, 2);
  CHECK(share.is_full());
}

}  // namespace
}  // namespace kvactor::test
