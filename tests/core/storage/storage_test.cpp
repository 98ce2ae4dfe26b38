#include "core/storage/storage.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/eviction/lru.hpp"
#include "tests/core/copy/pages.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/sim_disk.hpp"

namespace kvactor::test {
namespace {

/// A storage with one cache and a pool of 16 blocks, driven as its actor drives it. Blocks are
/// named by number.
class DrivenStorage {
 public:
  static constexpr std::uint64_t block_bytes = 4_KiB;

  /// Its code is empty until the allocation has been answered.
  struct Allocation {
    core::LeaseId lease = 0;
    std::optional<Code> code{};
    core::Grant grant{};
    /// The evictions that had been reported when the answer came.
    std::size_t evictions = 0;
  };

  explicit DrivenStorage(SimDisk* disk = nullptr) : disk_(disk) {
    const auto counters = std::make_shared<core::Counters>();
    auto pool =
        std::make_unique<core::Pool>(memory_.bytes(), std::make_unique<core::Lru>(), std::nullopt);
    inventory_ = &pool->inventory();
    const auto on_evicted = [this](core::CacheId, std::span<const core::Written> parts) {
      for (const core::Written& part : parts) evicted.push_back(part.key.low);
    };
    storage_.emplace(std::move(pool), uses, counters,
                     core::Storage::Hooks{[this] { wants_resume_ = true; }, on_evicted,
                                          [this] { is_closed = true; }});
    if (disk != nullptr) {
      core::disk::Devices devices = disk->attach([] { return core::Time(); });
      devices.counters = counters;
      core::disk::OpenFolder opened{std::bind_front(&SimDisk::claim, disk), true, 16_MiB};
      opened.run();
      core::disk::Setup setup{.disks = {.folders = {}, .capacity_bytes = 16_MiB},
                              .counters = counters};
      setup.disks.folders.push_back(
          {"disk", "/disk", std::move(devices), nullptr, std::move(opened)});
      storage_->start_disk(std::move(setup), mailbox_);
    }
    storage_->add_cache(0, {1, 1}, std::array{block_bytes}, 0);
  }

  core::Storage* operator->() { return &*storage_; }

  static std::vector<core::Item> blocks(std::uint64_t first, std::uint32_t count = 1) {
    std::vector<core::Item> items(count);
    for (std::uint32_t i = 0; i < count; ++i) items[i] = {{0, first + i}, 0, i};
    return items;
  }

  void run_until_idle() {
    for (bool is_busy = true; is_busy;) {
      is_busy = disk_ != nullptr && disk_->step();
      for (const auto& io : std::exchange(mailbox_->ios, {})) storage_->finished(*io);
      for (const auto& task : std::exchange(mailbox_->tasks, {})) storage_->finished(*task);
      if (std::exchange(wants_resume_, false)) {
        storage_->resume();
        is_busy = true;
      }
    }
  }

  Allocation& allocate(std::vector<core::Item> items, bool may_wait = true,
                       bool for_session = false) {
    Allocation& allocation = allocations_.emplace_back(Allocation{++last_id_});
    storage_->allocate({allocation.lease, 0, allocation.lease, for_session, std::move(items)},
                       may_wait, [this, &allocation](Code code, core::Grant grant) {
                         allocation = {allocation.lease, code, std::move(grant), evicted.size()};
                       });
    run_until_idle();
    return allocation;
  }

  /// Saves the blocks one by one. Each is filled with its number, which is also its write's id.
  void save(std::uint64_t first, std::uint32_t count = 1) {
    for (std::uint64_t number = first; number < first + count; ++number) {
      const Allocation& slots = allocate(blocks(number));
      REQUIRE(slots.code == Code::ok);
      stamp(slots.grant.extents[0], block_bytes, number);
      std::array codes{Code::ok};
      storage_->publish(slots.lease, number, codes);
      run_until_idle();
    }
  }

  /// The lease gets the id that `last_id` then returns.
  std::optional<core::Grant> pin(std::uint64_t first, std::uint32_t count = 1) {
    auto grant = storage_->pin(++last_id_, 0, 0, blocks(first, count));
    run_until_idle();
    return grant;
  }

  core::LeaseId begin_fetch(std::uint64_t number) {
    REQUIRE(storage_->fetch(++last_id_, 0, 0, blocks(number), true)->size() == 1);
    run_until_idle();
    return last_id_;
  }

  /// Loads a block that only the disk has, and checks its bytes.
  Code fetch(std::uint64_t number) {
    const core::LeaseId id = begin_fetch(number);
    core::disk::Fetcher::Delivery delivery;
    storage_->collect(id, ++last_id_, [&](auto next) { delivery = std::move(next); });
    run_until_idle();
    const Code code = delivery.codes.at(0);
    if (code == Code::ok) CHECK(has_stamp(delivery.grant.extents[0], block_bytes, number));
    storage_->release(last_id_);
    return code;
  }

  Code flush() {
    std::optional<Code> code;
    storage_->flush(
        {++last_id_, 0, true, [&](const Status& status, std::uint64_t) { code = status.code(); }});
    run_until_idle();
    return code.value();
  }

  core::PartDescriptor descriptor(std::uint64_t number) {
    const core::EntryId entry = inventory_->find(0, {0, number}, 0);
    REQUIRE(entry != core::no_entry);
    return inventory_->descriptor(entry);
  }

  [[nodiscard]] core::LeaseId last_id() const { return last_id_; }

  std::vector<std::uint64_t> evicted;
  bool is_closed = false;
  std::shared_ptr<core::UseLog> uses = std::make_shared<core::UseLog>(1024);

 private:
  struct Mailbox final : core::disk::Completions {
    void post(std::shared_ptr<core::disk::PartIo> io) override { ios.push_back(io); }
    void post(std::shared_ptr<core::disk::FileTask> task) override { tasks.push_back(task); }

    std::vector<std::shared_ptr<core::disk::PartIo>> ios;
    std::vector<std::shared_ptr<core::disk::FileTask>> tasks;
  };

  SimDisk* disk_;
  Pages memory_{17 * block_bytes};
  std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  core::Inventory* inventory_ = nullptr;
  std::optional<core::Storage> storage_;
  std::deque<Allocation> allocations_;
  core::LeaseId last_id_ = 0;
  bool wants_resume_ = false;
};

using BlockNumbers = std::vector<std::uint64_t>;

TEST_CASE("a purge beside other disks leaves nothing in the pool, listed or not", "[storage]") {
  SimDisk disk;
  {
    disk.attach([] { return core::Time(); });
    core::disk::OpenFolder opened{std::bind_front(&SimDisk::claim, &disk), true, 16_MiB};
    opened.run();
    REQUIRE(core::disk::write_label(*opened.folder, {1, 1, {}}) == 0);
  }
  DrivenStorage storage(&disk);
  storage.save(1, 4);
  REQUIRE(storage.flush() == Code::ok);
  storage->purge(0);
  storage.run_until_idle();
  CHECK(storage->usage().entries == 0);
  CHECK(storage->list_holdings({1, 1}).parts.empty());
}

TEST_CASE("allocations wait for a lease to end, unless they are released or may not", "[storage]") {
  DrivenStorage storage;
  storage.save(1, 16);
  REQUIRE(storage.pin(1, 16)->items.size() == 16);
  const core::LeaseId load = storage.last_id();

  const auto& withdrawn = storage.allocate(DrivenStorage::blocks(20));
  const auto& waiting = storage.allocate(DrivenStorage::blocks(21));
  CHECK(storage.allocate(DrivenStorage::blocks(22), false).code == Code::overloaded);
  CHECK_FALSE(waiting.code);

  storage->release(withdrawn.lease);
  storage->release(load);
  storage.run_until_idle();
  CHECK(waiting.code == Code::ok);
  CHECK_FALSE(withdrawn.code);
  CHECK(storage->usage().leases == 1);
}

TEST_CASE("an eviction is reported before the allocation that caused it is answered", "[storage]") {
  DrivenStorage storage;
  storage.save(1, 16);
  CHECK(storage.allocate(DrivenStorage::blocks(20)).evictions == 1);
  CHECK(storage.evicted == BlockNumbers{1});
}

TEST_CASE("a match protects its blocks from the next eviction", "[storage]") {
  DrivenStorage storage;
  storage.save(1, 16);
  storage.uses->add({core::Use::Kind::match, 0, DrivenStorage::blocks(1, 2)});
  storage.save(20);
  CHECK(storage.evicted == BlockNumbers{3});
}

TEST_CASE("a use of a cache that storage has not heard of yet is ignored", "[storage]") {
  DrivenStorage storage;
  storage.save(1, 16);
  storage.uses->add({core::Use::Kind::match, 1, DrivenStorage::blocks(1, 2)});
  storage.save(20);
  CHECK(storage.evicted == BlockNumbers{1});
}

TEST_CASE("a cache is removed once its last lease has ended, and refuses late loads", "[storage]") {
  DrivenStorage storage;
  storage.save(1, 4);
  storage.pin(1);
  const core::LeaseId load = storage.last_id();
  bool is_removed = false;
  storage->remove_cache(0, [&] { is_removed = true; });
  CHECK_FALSE(storage.pin(2));
  CHECK_FALSE(is_removed);

  CHECK(storage->release(load) == std::vector{Code::voided});
  storage.run_until_idle();
  CHECK(is_removed);
  CHECK(storage->usage().entries == 0);
}

TEST_CASE("a lease that is released before its delivery is never granted", "[storage]") {
  SimDisk disk;
  DrivenStorage storage(&disk);
  storage.save(1, 32);
  disk.is_frozen = true;
  const core::LeaseId fetch = storage.begin_fetch(1);
  const core::LeaseId lease = fetch + 1;
  storage->collect(fetch, lease, [](const auto& /*delivery*/) {});

  // A load that ends releases both, and the read may finish between the two messages.
  storage->release(lease);
  disk.is_frozen = false;
  storage.run_until_idle();
  storage->release(fetch);
  CHECK(storage->usage().leases == 0);
}

TEST_CASE("a shutdown writes the queued spills, until it is told to stop", "[storage]") {
  const bool stops = GENERATE(false, true);
  SimDisk disk;
  DrivenStorage storage(&disk);
  disk.is_frozen = true;
  storage.save(1, 3);
  storage->close();
  if (stops) storage->stop_spilling();
  CHECK_FALSE(storage.is_closed);

  disk.is_frozen = false;
  storage.run_until_idle();
  CHECK(storage.is_closed);
  CHECK(disk.data_bytes_written == (stops ? 0 : 3 * DrivenStorage::block_bytes));
}

TEST_CASE("a hung disk and open sessions leave saves an eighth of the pool", "[storage][budget]") {
  SimDisk disk;
  DrivenStorage storage(&disk);
  storage.save(1, 32);
  disk.is_frozen = true;

  // Loads start reads and give up, sessions take all that they may, and spills pile up.
  for (std::uint64_t number = 1; number <= 16; ++number) {
    storage->release(storage.begin_fetch(number));
  }
  std::uint64_t next = 100;
  while (storage.allocate(DrivenStorage::blocks(++next), false, true).code == Code::ok) continue;
  storage.save(200, 50);

  CHECK(storage.allocate(DrivenStorage::blocks(300, 16)).grant.items.size() == 16 / 8);
}

TEST_CASE("reads on a hung disk count with their whole slots", "[storage][budget]") {
  SimDisk disk;
  DrivenStorage storage(&disk);
  // Each part of this cache takes the room of two blocks, which is an eighth of the pool.
  constexpr core::CacheId cache = 1;
  storage->add_cache(cache, {2, 2}, std::array{DrivenStorage::block_bytes + 1}, 0);
  core::LeaseId id = 1000;
  for (const std::uint64_t number : {1, 2}) {
    storage->allocate({++id, cache, 1000, false, DrivenStorage::blocks(number)}, false,
                      [](Code code, const core::Grant&) { REQUIRE(code == Code::ok); });
    std::array codes{Code::ok};
    storage->publish(id, number, codes);
    storage.run_until_idle();
  }
  storage.save(100, 16);
  REQUIRE(storage->usage().entries == 16);

  disk.is_frozen = true;
  for (const std::uint64_t number : {1, 2}) {
    REQUIRE(storage->fetch(++id, cache, 0, DrivenStorage::blocks(number), true)->size() == 1);
    storage.run_until_idle();
    storage->release(id);
  }
  std::size_t free_blocks = 0;
  while (storage.allocate(DrivenStorage::blocks(200 + free_blocks), false).code == Code::ok) {
    ++free_blocks;
  }
  CHECK(free_blocks == 16 - 2);
}

TEST_CASE("a part has no checksums until a disk needs them, and then keeps them", "[storage]") {
  SimDisk disk;
  DrivenStorage storage(&disk);
  disk.is_frozen = true;
  storage.save(7);
  CHECK(storage.descriptor(7) == core::PartDescriptor{7, DrivenStorage::block_bytes});

  disk.is_frozen = false;
  storage.run_until_idle();
  const core::PartDescriptor written = storage.descriptor(7);
  CHECK(written.checksums.size() == 1);

  // The part leaves the pool. Its descriptor is the same on disk, and after it has been read back.
  storage.save(100, 16);
  CHECK(storage->locate(0, 0, DrivenStorage::blocks(7)).parts.at(0).descriptor == written);
  REQUIRE(storage.fetch(7) == Code::ok);
  CHECK(storage.descriptor(7) == written);

  // A new part does not inherit the checksums of the one whose place it takes.
  disk.is_frozen = true;
  storage.save(8);
  CHECK(storage.descriptor(8).checksums.empty());
}

TEST_CASE("a part that is written again is not summed again", "[storage]") {
  SimDisk disk;
  DrivenStorage storage(&disk);
  storage.save(1);
  std::byte* const bytes = storage.pin(1)->extents[0];
  storage->release(storage.last_id());
  disk.faults = [](const SimDisk::Call& call) {
    return call.is(SimDisk::Action::sync, ".data") ? SimDisk::Fault::error : SimDisk::Fault::none;
  };
  REQUIRE(storage.flush() == Code::file_io_error);
  disk.faults = nullptr;

  // A bit flips in memory before the second write. New checksums would vouch for the wrong bytes.
  *bytes ^= std::byte{1};
  REQUIRE(storage.flush() == Code::ok);
  storage.save(100, 16);
  CHECK(storage.fetch(1) == Code::checksum_mismatch);
}

}  // namespace
}  // namespace kvactor::test
