#include <map>
#include <random>

#include "core/shared_index/view.hpp"
#include "core/shared_index/writer.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

namespace index = core::shared_index;

/// A pool and its index, on the heap.
struct IndexedPool final : core::PoolMemory {
  struct Index final : core::IndexMemory {
    explicit Index(std::size_t size_bytes) : words(size_bytes / sizeof(std::uint64_t)) {}

    [[nodiscard]] std::span<std::byte> bytes() const override {
      return std::as_writable_bytes(std::span(words));
    }
    bool commit(std::span<std::byte> /*stretch*/, bool /*on_huge_pages*/) override {
      return has_memory;
    }
    void discard(std::span<std::byte> stretch) override {
      std::ranges::fill(stretch, std::byte{0});
      discarded_bytes += stretch.size();
    }

    mutable std::vector<std::uint64_t> words;
    bool has_memory = true;
    std::size_t discarded_bytes = 0;
  };

  explicit IndexedPool(std::size_t index_bytes) : memory(index_bytes) {}

  [[nodiscard]] std::span<std::byte> bytes() const override { return slots; }
  [[nodiscard]] core::IndexMemory* index() const override { return &memory; }
  bool fault_in_next() override { return false; }

  mutable std::vector<std::byte> slots = std::vector<std::byte>(64_KiB);
  mutable Index memory;
};

/// A node's index, with one cache open.
struct IndexOwner {
  static constexpr Key identity{7, 7};

  explicit IndexOwner(std::size_t index_bytes = index::index_bytes_for(0, 0))
      : pool(std::make_shared<IndexedPool>(index_bytes)) {
    writer.open_cache(0, identity, 0, {});
  }

  [[nodiscard]] index::View view(std::uint64_t epoch = 0) const {
    return index::View({identity, epoch, &mapped});
  }
  void put(const Key& key, std::uint32_t part, std::uint64_t slot) {
    writer.put(0, key, part, static_cast<std::uint32_t>(key.low * 2 + part), {&slot, 1}, 64);
  }
  [[nodiscard]] std::vector<std::byte*> slots_of(const core::Item& item,
                                                 std::uint64_t size_bytes = 64) const {
    return view().locate({&item, 1}, std::array{size_bytes, size_bytes}).grant.extents;
  }
  /// Nothing when the view is in doubt.
  [[nodiscard]] std::optional<bool> lists(const core::Item& item, std::uint64_t epoch = 0) const {
    const auto holders = view(epoch).holders({&item, 1}, false);
    return holders ? std::optional(holders->front() != 0) : std::nullopt;
  }
  [[nodiscard]] std::size_t entries() const {
    std::size_t count = 0;
    std::byte* const start = pool->memory.bytes().data();
    for (std::size_t shard = 0; shard < index::shards; ++shard) {
      const unsigned level = index::ShardState{index::header_of(start).states[shard]}.level();
      for (const index::Entry& each : index::table_of(start, shard, level))
        count += each.label != 0;
    }
    return count;
  }

  std::shared_ptr<IndexedPool> pool;
  index::MappedPool mapped{1, pool};
  index::Writer writer{pool->index()};
};

TEST_CASE("a shared index agrees with std::map as it grows and shrinks", "[shared index]") {
  IndexOwner owner;
  std::mt19937_64 random(1);
  std::map<std::pair<std::uint64_t, std::uint32_t>, std::uint64_t> expected;
  const auto pick = [&] {
    return core::Item{{0, random() % 3000}, static_cast<std::uint32_t>(random() % 2)};
  };
  std::size_t disagreements = 0;
  for (int step = 0; step < 20'000; ++step) {
    const core::Item changed = pick();
    if (random() % 4 < (step < 12'000 ? 3U : 1U)) {
      const std::uint64_t slot = expected[{changed.key.low, changed.part}] = random() % 1000 * 64;
      owner.put(changed.key, changed.part, slot);
    } else {
      expected.erase({changed.key.low, changed.part});
      owner.writer.erase(0, changed.key, changed.part);
    }
    const core::Item item = pick();
    const auto wanted = expected.find({item.key.low, item.part});
    const auto slot = owner.slots_of(item);
    const bool agrees = wanted == expected.end()
                            ? slot.empty() && owner.lists(item) == false
                            : slot == std::vector{&owner.pool->slots[wanted->second]};
    disagreements += agrees ? 0 : 1;
  }
  CHECK(disagreements == 0);
  CHECK(owner.entries() == expected.size() + 2);
  CHECK(owner.pool->memory.discarded_bytes != 0);
}

TEST_CASE("a match that follows a chain's records sees each of its changes", "[shared index]") {
  IndexOwner owner;
  std::vector<core::Item> items;
  for (std::uint32_t block = 0; block < 300; ++block) {
    for (const std::uint32_t part : {0, 1})
      owner.put(items.emplace_back(core::Item{{1, block}, part, block}).key, part, 0);
  }
  std::vector<index::View::Holder> expected(items.size(), 1);
  REQUIRE(owner.view().holders(items, false) == expected);
  std::mt19937_64 random(3);
  for (int step = 0; step < 200; ++step) {
    const std::size_t changed = random() % items.size();
    const core::Item& item = items[changed];
    const std::uint64_t change = random() % 3;
    if (change == 0) owner.writer.erase(0, item.key, item.part);
    if (change == 1) owner.writer.put_on_disk(0, item.key, item.part);
    if (change == 2) owner.put(item.key, item.part, 64);
    expected[changed] = change == 0 ? 0 : 1;
    REQUIRE(owner.view().holders(items, false) == expected);
  }
  owner.writer.reset(0, 1);
  CHECK(owner.view(1).holders(items, false) == std::vector<index::View::Holder>(items.size(), 0));
}

TEST_CASE("a match reads no record that has not been given memory", "[shared index]") {
  IndexOwner owner;
  owner.put({1, 0}, 0, 0);
  owner.put({1, 1000}, 0, 0);
  // By the spacing of those two, the next part's record would be this one, far past the last.
  index::records_of(owner.pool->memory.bytes())[4000] = {1, 7, index::name_of(1, 0)};
  const std::vector<core::Item> items{{{1, 0}, 0, 0}, {{1, 1000}, 0, 1}, {{1, 7}, 0, 2}};
  CHECK(owner.view().holders(items, false) == std::vector<index::View::Holder>{1, 1, 0});
}

TEST_CASE("a part in several slots is found by their links", "[shared index]") {
  IndexOwner owner;
  const std::array<std::uint64_t, 3> slots{32_KiB, 0, 8_KiB};
  owner.writer.put(0, {1, 1}, 0, 1, slots, 8_KiB);
  std::byte* const start = owner.pool->slots.data();
  CHECK(owner.slots_of({{1, 1}}, 20_KiB) == std::vector{start + 32_KiB, start, start + 8_KiB});
  for (const std::uint64_t slot : slots) owner.writer.unlink(slot);
  CHECK(owner.slots_of({{1, 1}}, 20_KiB).empty());
  CHECK(owner.entries() == 3);
}

TEST_CASE("a slot is changed by whatever could let its bytes change", "[shared index]") {
  IndexOwner owner;
  const core::Item item{{1, 2}};
  owner.put(item.key, 0, 128);
  const index::View view = owner.view();
  const index::View::Located located = view.locate({&item, 1}, std::array<std::uint64_t, 1>{64});
  REQUIRE(located.grant.items.size() == 1);
  for (std::uint64_t other = 0; other < 2000; ++other) owner.put({9, other}, 0, 0);
  REQUIRE(view.is_unchanged(located));

  SECTION("an eviction") {
    owner.writer.erase(0, item.key, 0);
  }
  SECTION("an eviction to disk") {
    owner.writer.put_on_disk(0, item.key, 0);
  }
  SECTION("a move") {
    owner.put(item.key, 0, 256);
  }
  SECTION("another write into the same slot") {
    owner.writer.erase(0, item.key, 0);
    owner.put(item.key, 0, 128);
  }
  SECTION("a reset") {
    owner.writer.reset(0, 1);
  }
  SECTION("the closing of the cache") {
    owner.writer.close_cache(0);
  }
  CHECK_FALSE(view.is_unchanged(located));
}

TEST_CASE("a reset hides a cache's parts at once, and a sweep frees their entries",
          "[shared index]") {
  IndexOwner owner;
  owner.writer.open_cache(1, {8, 8}, 0, std::array{core::Written{{1, 1}}});
  for (std::uint64_t block = 0; block < 500; ++block) owner.put({1, block}, 0, 0);
  owner.writer.reset(0, 1);
  CHECK(owner.lists({{1, 1}}, 1) == false);
  CHECK(owner.lists({{1, 1}}, 0) == std::nullopt);
  while (owner.writer.needs_sweep()) owner.writer.sweep();
  // Two entries for each cache, and the other cache's part.
  CHECK(owner.entries() == 5);
}

TEST_CASE("an index that has run out of room still hits, but calls no miss final",
          "[shared index]") {
  const bool is_host_full = GENERATE(false, true);
  IndexOwner owner(is_host_full ? 1_MiB : 64_KiB);
  owner.pool->memory.has_memory = !is_host_full;
  owner.put({1, 0}, 0, 0);
  REQUIRE(owner.lists({{2, 0}}) == false);
  for (std::uint64_t block = 1; block < 2000; ++block) owner.put({1, block}, 0, 0);
  CHECK(owner.lists({{1, 0}}) == true);
  CHECK(owner.lists({{2, 0}}) == std::nullopt);
}

TEST_CASE("a reader doubts an index that is being changed, or has another format",
          "[shared index]") {
  IndexOwner owner;
  owner.put({1, 1}, 0, 0);
  index::Header& header = index::header_of(owner.pool->memory.bytes().data());
  SECTION("frozen in a change") {
    for (std::uint64_t& state : header.states) state += index::ShardState::version_step;
  }
  SECTION("another format") {
    ++header.format;
  }
  CHECK(owner.lists({{1, 1}}) == std::nullopt);
}

TEST_CASE("a reader stays within a pool and an index that hold anything", "[shared index]") {
  IndexOwner owner;
  owner.put({1, 1}, 0, 64_KiB);
  owner.put({1, 2}, 0, 1_GiB);
  CHECK(owner.slots_of({{1, 1}}).empty());
  CHECK(owner.slots_of({{1, 2}}).empty());
  owner.writer.put(0, {1, 3}, 0, 1, std::array<std::uint64_t, 2>{0, 62_KiB}, 4_KiB);
  CHECK(owner.slots_of({{1, 3}}, 8_KiB).empty());

  std::mt19937_64 random(2);
  for (std::uint64_t& word : std::span(owner.pool->memory.words).subspan(1)) word = random();
  const index::Reader reader(owner.pool->memory.bytes());
  for (std::uint64_t block = 0; block < 2000; ++block) CHECK_FALSE(reader.find({1, block}, 1));
}

}  // namespace
}  // namespace kvactor::test
