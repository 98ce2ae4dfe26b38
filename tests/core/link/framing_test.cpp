#include <deque>
#include <random>

#include "core/link/receiver.hpp"
#include "core/link/sender.hpp"
#include "tests/core/copy/plans.hpp"
#include "tests/support/blocks.hpp"

namespace kvactor::test {
namespace {

using core::link::Bytes;
using core::link::Path;
using core::link::Payload;

/// Gives back what is sent into it, in seeded pieces, and sometimes has to be waited for.
class Loop final : public core::link::Stream {
 public:
  Loop(Path path, std::uint64_t seed) : path_(path), random_(seed) {}

  std::string wire;
  std::size_t received_bytes = 0;

  [[nodiscard]] Path path() const override { return path_; }
  [[nodiscard]] core::cluster::NodeId peer() const override { return 1; }
  [[nodiscard]] std::string address() const override { return "here"; }
  void when_readable(Ready /*ready*/) override {}
  void when_writable(Ready /*ready*/) override {}

  Result<std::size_t> send(std::span<const Bytes> stretches, bool /*has_more*/) override {
    REQUIRE(stretches.size() <= 1024);
    const std::size_t before = wire.size();
    const std::size_t limit = before + some();
    for (const Bytes stretch : stretches) {
      wire.append(reinterpret_cast<const char*>(stretch.data()),
                  std::min(stretch.size(), limit - wire.size()));
    }
    return wire.size() - before;
  }

  Result<std::size_t> receive(std::span<std::byte> room) override {
    const std::size_t count = std::min({room.size(), some(), wire.size() - received_bytes});
    std::memcpy(room.data(), wire.data() + received_bytes, count);
    received_bytes += count;
    return count;
  }

 private:
  std::size_t some() { return random_() % (std::size_t{1} << (random_() % 21)); }

  Path path_;
  std::mt19937_64 random_;
};

struct PlainCopier final : core::Copier {
  Code copy(std::span<const core::Run> runs, std::uint64_t /*job_bytes*/) noexcept override {
    for (const core::Run& run : runs) std::memcpy(run.to, run.from, run.size_bytes);
    return Code::ok;
  }
};

/// Blocks of one part, which lie end to end.
struct Memory {
  Memory(std::size_t blocks, std::uint64_t its_part_bytes)
      : part_bytes(its_part_bytes), bytes(blocks * part_bytes, untouched) {}

  [[nodiscard]] std::vector<core::Item> items(std::size_t first, std::size_t end) const {
    std::vector<core::Item> all;
    while (first < end) all.push_back({{}, 0, static_cast<std::uint32_t>(first++)});
    return all;
  }

  /// The blocks as slots, each cut into extents of 12 KiB.
  std::shared_ptr<Payload> slots(std::size_t first, std::size_t end) {
    core::Grant grant{items(first, end), {}, {}};
    for (const core::Item& item : grant.items) {
      grant.places.push_back({grant.extents.size(), 12_KiB});
      for (std::uint64_t at = 0; at < part_bytes; at += 12_KiB) {
        grant.extents.push_back(&bytes[item.block * part_bytes + at]);
      }
    }
    return std::make_shared<Payload>(Payload{items(first, end), {part_bytes}, std::move(grant)});
  }

  /// All of them as a caller's buffers. With `skips_half`, only the first half of each.
  std::shared_ptr<Payload> buffers(bool skips_half = false) {
    const std::size_t blocks = bytes.size() / part_bytes;
    const std::uint64_t skipped_bytes = skips_half ? part_bytes / 2 : 0;
    Buffers lists;
    for (std::size_t block = 0; block < blocks; ++block) {
      lists.add_block(
          {{&bytes[block * part_bytes], part_bytes - skipped_bytes}, Segment::skip(skipped_bytes)});
    }
    const auto selection =
        std::make_shared<const core::Selection>(selection_of({{"tp0", part_bytes}}, blocks));
    auto map = core::BufferMap::from(std::move(lists), *selection, core::Direction::load);
    REQUIRE(map.message().empty());
    return std::make_shared<Payload>(
        Payload{items(0, blocks),
                {part_bytes},
                {},
                {},
                std::make_shared<core::BufferAccess>(
                    selection, std::make_shared<const core::BufferMap>(*std::move(map)))});
  }

  std::uint64_t part_bytes;
  std::vector<std::byte> bytes;
};

struct Ends {
  explicit Ends(Path path = Path::tcp, std::uint64_t seed = 1) : stream(path, seed) {}

  void send(const std::string& message, std::shared_ptr<Payload> payload = nullptr) {
    bool is_sent = false;
    sender.add(message, std::move(payload), [&] { is_sent = true; });
    while (!is_sent) REQUIRE(sender.write(100_KiB).ok());
  }

  /// Calls `read` until it succeeds, fails, or could only wait for ever.
  template <class Read>
  bool insist(Read read) {
    while (receiver.failure()) {
      const bool is_drained = stream.received_bytes == stream.wire.size();
      receiver.allow(100_KiB);
      if (read()) return true;
      if (is_drained) break;
    }
    return false;
  }

  std::string message() {
    std::optional<Bytes> got;
    if (!insist([&] { return (got = receiver.read_message()).has_value(); })) return {};
    return {reinterpret_cast<const char*>(got->data()), got->size()};
  }
  bool receive(Payload& payload) {
    return insist([&] { return receiver.read_payload(payload); });
  }

  Loop stream;
  core::link::Sender sender{stream};
  core::link::Receiver receiver{stream, std::make_shared<PlainCopier>()};
};

TEST_CASE("a link carries messages and parts, however the stream and the receiver cut them") {
  const auto [blocks, part_bytes] = GENERATE(
      table<std::size_t, std::uint64_t>({{3000, 2}, {9, 64_KiB}, {5, 64_KiB + 2}, {3, 700'000}}));
  Ends ends(GENERATE(Path::tcp, Path::tls), GENERATE(1, 2));
  Memory source(blocks, part_bytes);
  fill(source.bytes, {1, 1});
  const bool is_from_buffers = GENERATE(false, true);
  const auto sent = is_from_buffers ? source.buffers() : source.slots(0, blocks);
  sent->is_lent = !is_from_buffers;
  ends.send("before", sent);
  ends.send("after");

  Memory target(blocks, part_bytes);
  CHECK(ends.message() == "before");
  for (const auto& payload : {target.slots(0, 1), target.slots(1, blocks)}) {
    REQUIRE(ends.receive(*payload));
    CHECK(payload->failure == Code::ok);
  }
  CHECK(ends.message() == "after");
  CHECK((target.bytes == source.bytes));
}

TEST_CASE("a link fills both a caller's buffers and the slots of the leading blocks") {
  Ends ends;
  Memory source(3, 100_KiB);
  fill(source.bytes, {1, 1});
  const auto sent = source.slots(0, 3);
  ends.send({}, sent);
  Memory copies(2, 100_KiB);
  Memory caller(3, 100_KiB);
  const auto payload = caller.buffers();
  payload->slots = copies.slots(0, 2)->slots;
  REQUIRE(ends.receive(*payload));
  CHECK((caller.bytes == source.bytes));
  CHECK(std::ranges::equal(copies.bytes, std::span(source.bytes).first(200_KiB)));
  CHECK(std::ranges::equal(payload->checksums, std::span(sent->checksums).first(2)));
}

TEST_CASE("a link sends zeros for skipped segments, and leaves those of a load alone") {
  Ends ends;
  Memory source(2, 100_KiB);
  std::ranges::fill(source.bytes, std::byte{7});
  ends.send({}, source.buffers(true));
  ends.send({}, source.slots(0, 2));
  Memory saved(2, 100_KiB);
  Memory loaded(2, 100_KiB);
  REQUIRE(ends.receive(*saved.slots(0, 2)));
  REQUIRE(ends.receive(*loaded.buffers(true)));
  CHECK(std::ranges::count(saved.bytes, std::byte{0}) == 100_KiB);
  CHECK(std::ranges::count(loaded.bytes, untouched) == 100_KiB);
  CHECK((saved.bytes.front() == std::byte{7} && loaded.bytes.front() == std::byte{7}));
}

TEST_CASE("known checksums are sent as they are, so they also expose a damaged pool") {
  Ends ends;
  Memory source(2, 100_KiB);
  const auto first = source.slots(0, 2);
  ends.send({}, first);
  CHECK(first->has_new_checksums);
  source.bytes.back() = std::byte{1};
  const auto second = source.slots(0, 2);
  second->checksums = first->checksums;
  ends.send({}, second);
  CHECK(!second->has_new_checksums);

  Memory target(2, 100_KiB);
  for (const Code code : {Code::ok, Code::checksum_mismatch}) {
    const auto payload = target.slots(0, 2);
    REQUIRE(ends.receive(*payload));
    CHECK(payload->failure == code);
  }
}

TEST_CASE("no damaged byte of a stream is ever copied out, or waited for") {
  Memory source(2, 40);
  std::ranges::fill(source.bytes, std::byte{7});
  Ends clean;
  clean.send("hello", source.slots(0, 2));
  for (std::size_t at = 0; at < clean.stream.wire.size(); ++at) {
    CAPTURE(at);
    Ends ends;
    ends.stream.wire = clean.stream.wire;
    ends.stream.wire[at] ^= 0x10;
    Memory target(2, 40);
    const auto payload = target.buffers();
    const bool has_arrived = ends.message() == "hello" && ends.receive(*payload);
    CHECK((has_arrived ? payload->failure : ends.receiver.failure().code()) ==
          Code::checksum_mismatch);
    CHECK(std::ranges::count(target.bytes, untouched) == 80);
  }
}

TEST_CASE("a frame past the limit is refused by its header") {
  Ends ends;
  core::link::FrameHeader header{.body_bytes = core::link::max_frame_bytes + 1};
  header.seal = header.expected_seal();
  ends.stream.wire.assign(reinterpret_cast<const char*>(&header), sizeof header);
  CHECK(ends.message().empty());
  CHECK(ends.receiver.failure().code() == Code::unreachable);
}

TEST_CASE("a link neither reads nor writes buffers whose call has ended") {
  Ends ends;
  Memory source(1, 1_KiB);
  std::ranges::fill(source.bytes, std::byte{7});
  ends.send({}, source.slots(0, 1));
  Memory caller(1, 1_KiB);
  const auto payload = caller.buffers();
  bool is_released = false;
  payload->buffers->use([&] {
    payload->buffers->close([&] { is_released = true; });
    CHECK(!is_released);
  });
  CHECK(is_released);

  REQUIRE(ends.receive(*payload));
  CHECK(payload->failure == Code::cancelled);
  CHECK(std::ranges::count(caller.bytes, untouched) == 1_KiB);
  ends.sender.add({}, payload, nullptr);
  CHECK(ends.sender.write(1_MiB).code() == Code::cancelled);
}

}  // namespace
}  // namespace kvactor::test
