#include "core/pool/numa_stripes.hpp"

#include <algorithm>
#include <memory>
#include <vector>

#include "core/eviction/lru.hpp"
#include "core/pool/pool.hpp"
#include "tests/core/copy/pages.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/described_numa.hpp"

namespace kvactor::test {
namespace {

/// A pool on the nodes 0 and 2, with one cache.
class SpreadPool {
 public:
  explicit SpreadPool(std::vector<std::uint64_t> part_bytes) : part_bytes_(std::move(part_bytes)) {
    pool_.inventory().set_stripes(core::spread_pool(memory_.bytes(), numa_));
    pool_.add_cache(0, part_bytes_);
  }

  /// Stores a new block. Returns whether all its slots lie on `node`.
  bool store_near(std::optional<core::NumaNode> node) {
    ++last_id_;
    core::SlotRequest request{last_id_, 0, last_id_, false, {}, node};
    for (std::uint32_t part = 0; part < part_bytes_.size(); ++part) {
      request.items.push_back({{last_id_, last_id_}, part, 0});
    }
    core::Grant grant;
    REQUIRE(pool_.allocate(request, grant) == core::Pool::Verdict::granted);
    std::vector codes(grant.items.size(), Code::ok);
    pool_.publish(request.lease, last_id_, codes);
    return node && std::ranges::all_of(grant.extents, [&](const std::byte* slot) {
             return std::ranges::any_of(numa_.ranges_on(*node), [&](std::span<std::byte> pages) {
               return pages.data() <= slot && slot < pages.data() + pages.size();
             });
           });
  }

  /// Stores blocks until one evicts another. Returns how many came before that one.
  std::size_t fill_near(std::optional<core::NumaNode> node) {
    while (pool_.usage().evictions == 0) store_near(node);
    return last_id_ - 1;
  }

 private:
  std::vector<std::uint64_t> part_bytes_;
  Pages memory_{16_MiB};
  DescribedNuma numa_{{0, 2}};
  core::Pool pool_{memory_.bytes(), std::make_unique<core::Lru>(), std::nullopt};
  std::uint64_t last_id_ = 0;
};

TEST_CASE("a pool is spread evenly over the NUMA nodes, in whole huge pages") {
  Pages memory(25_MiB);
  DescribedNuma numa({0, 1, 5});
  const core::NumaStripes stripes = core::spread_pool(memory.bytes(), numa);
  CHECK(stripes.stripe_bytes == 2_MiB);
  CHECK(numa.bytes_on(0) == 9_MiB);
  CHECK(numa.bytes_on(1) == 8_MiB);
  CHECK(numa.bytes_on(5) == 8_MiB);
}

TEST_CASE("writers on different NUMA nodes each get slots on their own") {
  SpreadPool pool({100_KiB, 3000});
  for (int block = 0; block < 50; ++block) {
    CHECK(pool.store_near(2));
    CHECK(pool.store_near(0));
  }
}

TEST_CASE("a writer whose NUMA node is full or unknown takes other room, and evicts no sooner") {
  const auto parts = GENERATE(std::vector<std::uint64_t>{64_KiB},
                              std::vector<std::uint64_t>{100_KiB, 3000, 700_KiB});
  const std::size_t capacity = SpreadPool(parts).fill_near(std::nullopt);
  CHECK(capacity > 10);
  CHECK(SpreadPool(parts).fill_near(2) == capacity);
  CHECK(SpreadPool(parts).fill_near(1) == capacity);
}

}  // namespace
}  // namespace kvactor::test
