// The promises, through Tair's front end, for both of its storages.

#include <fstream>
#include <numeric>

#include "tests/tair/manager/front.hpp"

namespace kvactor::test {
namespace {

using enum Code;

Kind either_kind() {
  return GENERATE(as<Kind>(), Kind::cache, Kind::files);
}

TEST_CASE("a block that is saved is no hit until its write is finished") {
  Front front(either_kind());
  const auto write = front.start({1, 2});
  REQUIRE(front.save(write.locations, 7) == ok);
  CHECK(front.match({1, 2}).empty());
  REQUIRE(front.finish(write) == ok);
  CHECK(front.match({1, 2}).size() == 2);
  CHECK(front.load(front.match({1, 2})) == 7);
  CHECK(front.world.leaks().empty());
}

TEST_CASE("a session expires, and its late writer damages nothing") {
  Front front(either_kind());
  const auto late = front.start({1}, 5);
  front.world.advance(4s);
  CHECK(front.start({1}).locations.empty());
  front.world.advance(1s);

  REQUIRE(front.save(late.locations, 1) == ok);
  CHECK(front.match({1}).empty());
  front.put({1}, 2);
  REQUIRE(front.save(late.locations, 3) == ok);
  CHECK(front.finish(late) == internal_error);
  CHECK(front.load(front.match({1})) == 2);
}

TEST_CASE("a late writer loses to the next session's, whichever of them saves first") {
  Front front(either_kind());
  const auto late = front.start({1}, 1);
  front.world.advance(1s);
  const auto next = front.start({1});
  for (const bool is_late : {true, false, true}) {
    REQUIRE(front.save((is_late ? late : next).locations, is_late ? 1 : 2) == ok);
  }
  REQUIRE(front.finish(next) == ok);
  CHECK(front.match({1}).at(0).specs == next.locations[0].specs);
  CHECK(front.load(front.match({1})) == 2);
}

TEST_CASE("a save that is repeated after a removal does not bring the block back") {
  Front front(either_kind());
  front.put({1}, 1);
  const auto matched = front.match({1});
  const Ids keys{1};
  REQUIRE(front.meta.remove(front.make_context(), {keys, {}}, {}).ok());
  REQUIRE(front.save(matched, 1) == ok);
  CHECK(front.match({1}).empty());
}

TEST_CASE(
    "files are deleted, and only they, after the whole folder has been deleted and made again") {
  Front front(Kind::files, 2);
  std::filesystem::remove_all(front.scratch.path());
  for (std::int64_t key = 0; key < 10; ++key) front.put({key}, 1);
  std::ofstream(front.scratch.path() / "toy/tp0/2024_12") << "!";
  front.world.advance(1min);
  CHECK(front.bytes_in_files() == 4 * Front::spec_bytes + 1);
  CHECK(front.load(front.match({8, 9})) == 1);
}

TEST_CASE("a session without a timeout lasts a second, and one without keys ten") {
  Front front(Kind::cache);
  const auto hasty = front.start({1}, 0);
  front.world.advance(999ms);
  CHECK(front.finish(hasty) == ok);
  const auto first = front.start({1}, 1);
  const auto second = front.start({1}, 100'000'000);
  front.world.advance(9s);
  CHECK(front.finish(first) == ok);
  front.world.advance(1s);
  CHECK(front.finish(second) == internal_error);
}

TEST_CASE("what was saved for a failed write is not served for the next") {
  Front front(either_kind());
  const auto failed = front.start({1});
  REQUIRE(front.finish(failed, false) == ok);
  REQUIRE(front.save(failed.locations, 1) == ok);
  REQUIRE(front.finish(front.start({1})) == ok);
  CHECK(front.load(front.match({1})) == -1);
}

TEST_CASE("a writer from before a trim cannot get its bytes into a block from after it") {
  Front front(either_kind());
  const auto stale = front.start({1});
  REQUIRE(front.meta.remove_all(front.make_context()).ok());
  const auto fresh = front.start({1});
  REQUIRE(front.save(fresh.locations, 2) == ok);
  (void)front.save(stale.locations, 1);
  CHECK(front.finish(stale) == ok);
  CHECK(front.match({1}).empty());
  REQUIRE(front.finish(fresh) == ok);
  CHECK(front.load(front.match({1})) == 2);
}

TEST_CASE("a slow reader's file is never one that is being written again") {
  Front front(Kind::files, 1);
  front.put({1}, 1);
  const auto matched = front.match({1});
  front.put({2}, 2);
  REQUIRE(front.save(front.start({1}).locations, 3) == ok);
  CHECK(front.load(matched) == -1);
}

TEST_CASE("files that a late writer leaves are deleted") {
  Front front(Kind::files);
  const auto late = front.start({1, 2}, 1);
  front.world.advance(10min);
  REQUIRE(front.save(late.locations, 1) == ok);
  REQUIRE(front.bytes_in_files() != 0);
  front.world.advance(1h);
  CHECK(front.bytes_in_files() == 0);
}

TEST_CASE("the room of evicted files is not handed out before they are deleted") {
  Front front(Kind::files, 2);
  front.put({1, 2}, 1);
  front.world.freeze("manager_files");
  const Ids more{3};
  CHECK(front.meta.start_write(front.make_context(), {more, {}}, {}, 100'000).code() ==
        sdk_timeout);
  CHECK(front.match({1, 2}).size() == 1);
  front.world.thaw();
  // The session that nobody heard of has been given up.
  CHECK(front.start({3}).locations.size() == 1);
  CHECK(front.bytes_in_files() == 2 * Front::spec_bytes);
}

TEST_CASE("a block whose group leaves a spec out is a hit for as long as the cache has the rest") {
  Front front(Kind::cache, 4);
  const Ids keys{1};
  const std::vector<std::string> groups{"first"};
  const auto write = front.meta.start_write(front.make_context(), {keys, {}}, groups, 10);
  REQUIRE(front.save(write->locations, 0xEE) == ok);
  REQUIRE(front.finish(*write) == ok);
  CHECK(front.match({1}).at(0).specs.size() == 1);
  front.put({2, 3, 4, 5}, 1);
  CHECK(front.match({1}).empty());
  CHECK(front.start({1}).locations.at(0).specs.size() == 2);
}

TEST_CASE("a load that times out leaves the caller's buffers alone") {
  const auto [kind, stalled] = GENERATE(table<Kind, std::string>({{Kind::cache, "storage"},
                                                                  {Kind::cache, "copy_stream"},
                                                                  {Kind::files, "block_files"},
                                                                  {Kind::files, "copy_stream"}}));
  Front front(kind, 64, {.load_timeout = 50ms});
  front.put({1, 2}, 7);
  const auto matched = front.match({1, 2});
  front.world.run_until_idle();
  front.world.freeze(stalled);
  Bytes bytes = Front::filled(2, 0xEE);
  const Duration before = front.world.elapsed();
  CHECK(front.move(Direction::load, matched, bytes) == sdk_timeout);
  CHECK(front.world.elapsed() - before == 50ms);

  front.world.thaw();
  CHECK(front.world.leaks().empty());
  CHECK(all_are(bytes, std::byte{0xEE}));
  CHECK(front.load(matched) == 7);
}

TEST_CASE("a hung file system takes a bounded share, and gets no work that was given up") {
  Front front(Kind::files);
  const auto write = front.start({1}, 1000);
  front.world.freeze("block_files");
  for (int call = 0; call < 50; ++call) REQUIRE(front.save(write.locations, 1) == sdk_timeout);
  CHECK(front.world.mailbox("block_files") == 32);
  front.world.thaw();
  front.world.run_until_idle();
  CHECK(front.bytes_in_files() == 0);
  CHECK(front.save(write.locations, 1) == ok);
}

TEST_CASE("a call of many windows of files moves every block") {
  Front front(Kind::files, 400);
  Ids keys(330);
  std::iota(keys.begin(), keys.end(), 0);
  const auto write = front.start(keys);
  Bytes saved = Front::filled(keys.size(), 0);
  for (std::size_t at = 0; at < saved.size(); at += 1000)
    saved[at] = static_cast<std::byte>(at % 251);
  REQUIRE(front.move(Direction::save, write.locations, saved) == ok);
  Bytes loaded = Front::filled(keys.size(), 0xEE);
  REQUIRE(front.move(Direction::load, write.locations, loaded) == ok);
  CHECK((loaded == saved));
}

TEST_CASE("a call past queue_size is refused at once") {
  Front front(Kind::cache, 64, {.queue_size = 1});
  front.put({1}, 7);
  const auto matched = front.match({1});
  std::optional<Code> second;
  front.world.on_chunk([&] {
    if (!second) second = front.save(matched, 7);
    return ok;
  });
  CHECK(front.load(matched) == 7);
  CHECK(second == overloaded);
}

TEST_CASE("thread_num caps the lanes that a client's copies go to") {
  const std::size_t lanes = GENERATE(1, 2, 8);
  Front front(Kind::cache, 64, {.lanes = lanes});
  Ids keys(48);
  std::iota(keys.begin(), keys.end(), 0);
  const auto write = front.start(keys);
  std::vector<tair::BlockLocation> one_spec = write.locations;
  for (tair::BlockLocation& block : one_spec) block.specs.pop_back();
  front.world.freeze("copy_stream");
  CHECK(front.save(one_spec, 1) == sdk_timeout);
  CHECK(front.world.mailbox("copy_stream") == std::min<std::size_t>(lanes, 3));
}

TEST_CASE("a meta call ends at its deadline when the manager is stalled") {
  Front front(Kind::cache);
  front.world.freeze("manager");
  const Ids keys{1};
  const Status status = front.meta.remove(front.make_context(), {keys, {}}, {});
  CHECK(tair::meta_code(status) == kv_cache_manager::ER_INVALID_GRPCSTATUS);
  CHECK(front.world.elapsed() == 1s);
}

}  // namespace
}  // namespace kvactor::test
