#pragma once

#include <filesystem>
#include <vector>

#include "app/process/scratch_folder.hpp"
#include "tair/client/transfers.hpp"
#include "tair/manager/manager.hpp"
#include "tair/meta/meta.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/world.hpp"
#include "tests/tair/manager/registration.hpp"

namespace kvactor::test {

using core::Direction;
using Bytes = std::vector<std::byte>;
using Ids = std::vector<std::int64_t>;

enum class Kind : std::uint8_t { cache, files };

/// Tair's front end on a `World`: a manager, a scheduler and a worker, in virtual time.
struct Front {
  static constexpr std::size_t spec_bytes = 64_KiB;

  /// It has room for about so many blocks.
  explicit Front(Kind kind, std::uint64_t blocks = 64, tair::SdkConfig sdk = {},
                 std::uint64_t seed = 1)
      : manager(tair::make_manager(
            kind == Kind::files ? *tair::FileFolder::open(scratch.path(), blocks * 2 * spec_bytes)
                                : nullptr)),
        world({.max_blocks = blocks, .lanes = 3, .seed = seed, .service = manager.get()}),
        meta(*tair::Meta::register_instance(link, registration_of("toy", spec_bytes),
                                            make_context())),
        transfers(
            {{"kvactor", tair::make_cache_storage(link)}, {"files", tair::make_file_storage(link)}},
            spec_bytes, sdk) {}

  [[nodiscard]] tair::CallContext make_context() const { return link->make_context({}, 1s); }

  [[nodiscard]] tair::Meta::Started start(const Ids& keys,
                                          std::int64_t timeout_seconds = 10) const {
    Result<tair::Meta::Started> started =
        meta.start_write(make_context(), {keys, {}}, {}, timeout_seconds);
    REQUIRE(started.ok());
    return *started;
  }

  [[nodiscard]] Code finish(const tair::Meta::Started& write, bool is_written = true) const {
    return meta.finish_write(make_context(), write.session, is_written ? write.locations.size() : 0)
        .code();
  }

  /// The prefix.
  [[nodiscard]] std::vector<tair::BlockLocation> match(const Ids& keys) const {
    auto found = meta.match(make_context(), kv_cache_manager::QueryType::QT_PREFIX_MATCH,
                            {keys, {}}, {}, 0, {});
    REQUIRE(found.ok());
    return *found;
  }

  /// Every spec of these blocks, one after another in `bytes`.
  Code move(Direction direction, const std::vector<tair::BlockLocation>& blocks, Bytes& bytes) {
    kv_cache_manager::UriStrVec uris;
    kv_cache_manager::BlockBuffers buffers;
    for (const tair::BlockLocation& block : blocks) {
      for (const kv_cache_manager::LocationSpecUnit& spec : block.specs) {
        buffers.push_back({{{kv_cache_manager::MemoryType::CPU, &bytes.at(uris.size() * spec_bytes),
                             spec_bytes}}});
        uris.push_back(spec.uri);
      }
    }
    return transfers.run(direction, uris, buffers).code();
  }

  static Bytes filled(std::size_t blocks, int value) {
    Bytes bytes(blocks * 2 * spec_bytes, static_cast<std::byte>(value));
    return bytes;
  }

  Code save(const std::vector<tair::BlockLocation>& blocks, int value) {
    Bytes bytes = filled(blocks.size(), value);
    return move(Direction::save, blocks, bytes);
  }

  /// The value that all their bytes have, -1 after a failure, and -2 if they differ.
  int load(const std::vector<tair::BlockLocation>& blocks) {
    Bytes bytes = filled(blocks.size(), 0xEE);
    if (move(Direction::load, blocks, bytes) != Code::ok) return -1;
    return all_are(bytes, bytes.front()) ? static_cast<int>(bytes.front()) : -2;
  }

  void put(const Ids& keys, int value) {
    const tair::Meta::Started write = start(keys);
    REQUIRE(save(write.locations, value) == Code::ok);
    REQUIRE(finish(write) == Code::ok);
  }

  [[nodiscard]] std::uint64_t bytes_in_files() const {
    std::uint64_t size_bytes = 0;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(scratch.path())) {
      if (entry.is_regular_file()) size_bytes += entry.file_size();
    }
    return size_bytes;
  }

  app::ScratchFolder scratch{std::filesystem::temp_directory_path()};
  std::shared_ptr<detail::Service> manager;
  World world;
  std::shared_ptr<tair::ManagerLink> link = std::make_shared<tair::ManagerLink>(world.node());
  tair::Meta meta;
  tair::Transfers transfers;
};

}  // namespace kvactor::test
