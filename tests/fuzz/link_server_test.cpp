// A member that sends well-formed frames with arbitrary fields, in any order, to a real node's link
// server. The node runs in the simulated cluster, so a seed chooses the frames, and not libFuzzer.

#include <array>
#include <random>

#include "core/link/frame.hpp"
#include "core/model/keys.hpp"
#include "core/model/limits.hpp"
#include "core/model/shape.hpp"
#include "messages/cluster_wire.hpp"
#include "messages/link.pb.h"
#include "tests/actors/cluster/sim_cluster.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/seeds.hpp"
#include "tests/support/sim_disk.hpp"

namespace kvactor::test {
namespace {

using core::link::FrameHeader;

constexpr std::array<std::uint64_t, 2> part_bytes{100, 40_KiB};
constexpr std::uint64_t stored_chain = 1;
constexpr std::size_t stored_blocks = 4;

/// Makes frames in which most fields are what a real node would send, so that the odd ones get far.
class FrameMaker {
 public:
  FrameMaker(std::uint64_t seed, const Key& cache) : random_(seed), cache_(cache) {}

  std::uint64_t below(std::uint64_t limit) { return random_() % limit; }

  pb::Frame next() {
    pb::Frame frame;
    switch (below(13)) {
      case 0:
        frame.set_receipt(true);
        break;
      case 1:
        frame.set_probe(noise());
        break;
      case 2:
        fill_notice(*frame.mutable_served());
        frame.mutable_served()->set_known_blocks(number(1));
        break;
      case 3:
        fill_found(*frame.mutable_found());
        break;
      case 4:
        fill_unasked(frame);
        break;
      default:
        below(2) == 0 ? fill_read(*frame.mutable_read()) : fill_write(*frame.mutable_write());
    }
    return frame;
  }

  std::string noise() {
    std::string bytes(below(100), '\0');
    for (char& each : bytes) each = static_cast<char>(random_());
    return bytes;
  }

 private:
  std::uint64_t number(std::uint64_t usual) {
    if (below(12) != 0) return usual;
    const std::array<std::uint64_t, 8> odd{
        0, 1, usual + 1, UINT32_MAX, INT64_MAX, UINT64_MAX, std::uint64_t{1} << 63U, random_()};
    return odd.at(below(odd.size()));
  }

  std::int64_t nanoseconds(Duration usual) {
    return static_cast<std::int64_t>(number(static_cast<std::uint64_t>(usual.count())));
  }

  pb::Context context() {
    pb::Context made = messages::addressed({}, {number(cache_.high), cache_.low}, number(0));
    made.set_remaining_ns(nanoseconds(below(4) == 0 ? 1ms : 1s));
    made.set_operation_id(number(1));
    made.set_trace_id(noise());
    made.mutable_address()->set_link(number(0));
    made.mutable_address()->set_chain(number(0));
    made.mutable_address()->mutable_from()->set_node(number(0));
    made.mutable_address()->mutable_from()->set_host(number(0));
    return made;
  }

  std::string items() {
    if (below(20) == 0) return noise();
    std::vector<core::Item> made;
    const std::uint64_t chain_number = stored_chain + (below(2) == 0 ? 0 : below(20));
    const bool is_odd = below(6) == 0;
    const auto field = [&](std::uint32_t usual) {
      return is_odd ? static_cast<std::uint32_t>(number(usual)) : usual;
    };
    const std::uint64_t blocks = below(100) == 0 ? core::batch_items + 1 : below(7);
    for (std::uint32_t block = 0; block < blocks; ++block) {
      for (std::uint32_t part = 0; part < part_bytes.size(); ++part) {
        if (below(8) != 0)
          made.push_back({{chain_number, field(block)}, field(part), field(block)});
      }
    }
    return messages::pack(made);
  }

  template <class Notice>
  void fill_notice(Notice& notice) {
    *notice.mutable_context() = context();
    notice.set_items(items());
    notice.set_cache(static_cast<std::uint32_t>(number(0)));
  }

  void fill_found(pb::Found& found) {
    *found.mutable_context() = context();
    found.set_cache(static_cast<std::uint32_t>(number(0)));
    for (auto uses = below(4); uses > 0; --uses) {
      pb::Found::Use& use = *found.add_uses();
      use.set_items(items());
      use.set_is_load(below(2) == 0);
    }
  }

  /// What only a server may say, or nothing at all.
  void fill_unasked(pb::Frame& frame) {
    const std::uint64_t kind = below(4);
    if (kind == 0) frame.mutable_window()->set_codes(noise());
    if (kind == 1) frame.mutable_granted()->set_codes(noise());
    if (kind == 2) frame.set_busy(true);
  }

  void fill_read(pb::Read& read) {
    *read.mutable_context() = context();
    read.set_items(items());
    read.set_window_bytes(number(100_KiB));
    if (below(20) == 0) return;
    read.mutable_position()->set_epoch(number(0));
    read.mutable_position()->set_epoch_id(number(0));
    read.mutable_position()->set_count(number(0));
    read.mutable_position()->set_id(number(0));
  }

  void fill_write(pb::Write& write) {
    write.set_chain(items());
    pb::AskSlots& terms = *write.mutable_terms();
    *terms.mutable_context() = context();
    terms.set_items(items());
    terms.set_write(number(0));
    terms.set_mapping(number(0));
    terms.set_epoch(number(0));
    terms.set_expiry_ns(nanoseconds(1s));
    terms.set_claimant(number(7));
    terms.set_may_wait(below(2) == 0);
    terms.set_uses_gpu(below(8) == 0);
    terms.set_session(number(0));
    terms.set_root(number(0));
    if (below(8) == 0) terms.set_numa_node(static_cast<std::uint32_t>(number(0)));
  }

  std::mt19937_64 random_;
  const Key cache_;
};

/// Sends until the stream has failed or stays full. Unless the peer is `deaf`, it drops what comes.
bool push(SimCluster& cluster, core::link::Stream& stream, const std::string& bytes, bool is_deaf) {
  std::vector<std::byte> dropped(is_deaf ? 0 : 64_KiB);
  core::link::Bytes rest = std::as_bytes(std::span(bytes));
  for (bool has_moved = true; has_moved;) {
    const Result<std::size_t> sent = stream.send({&rest, 1}, false);
    if (!sent || !stream.flush()) return false;
    rest = rest.subspan(*sent);
    cluster.run_until_idle();
    const Result<std::size_t> received = stream.receive(dropped);
    if (!received) return false;
    has_moved = *sent + *received != 0;
  }
  return rest.empty();
}

/// The bytes of a write's parts, with the right checksums if the server wants every item.
std::string payload_for(const pb::AskSlots& terms, core::link::Path path) {
  std::string bytes;
  if (!messages::are_valid_items(terms.items(), part_bytes.size())) return bytes;
  for (const core::Item& item : messages::items_of(terms)) {
    if (bytes.size() > 1_MiB) break;
    const std::string part(part_bytes.at(item.part), 'x');
    const std::array sum{core::disk::checksum(std::as_bytes(std::span(part)))};
    if (path != core::link::Path::tls)
      append_frame(bytes, FrameHeader::Kind::checksums, std::as_bytes(std::span(sum)));
    bytes += part;
  }
  return bytes;
}

TEST_CASE("whatever a member says on a link, the node keeps its blocks, its room and its service") {
  const int seed = GENERATE(range(0, seed_count(12)));
  CAPTURE(seed);
  const CacheSpec spec = spec_of({{"small", part_bytes[0]}, {"large", part_bytes[1]}});
  SimDisk disk;
  SimCluster cluster(spec, Spread::many_hosts, seed);
  cluster.streams().path = seed % 3 == 0 ? core::link::Path::tls : core::link::Path::tcp;
  cluster.streams().buffer_bytes = seed % 2 == 0 ? 16_KiB : 1_MiB;
  const Node& holder = cluster.add({.disk = seed % 4 == 0 ? &disk : nullptr});
  Node& member = cluster.add({.pool_bytes = 0});
  const auto keys = chain(stored_chain, stored_blocks);
  REQUIRE(put(holder.cache, keys).ok());

  FrameMaker maker(seed, core::digest(core::Shape::from(spec)->identity()));
  std::array<std::unique_ptr<core::link::Stream>, 3> streams;
  for (int round = 0; round < 250; ++round) {
    auto& stream = streams.at(maker.below(streams.size()));
    if (!stream) stream = member.open_stream_to(holder);
    const pb::Frame frame = maker.next();
    const std::string message = maker.below(40) == 0 ? maker.noise() : frame.SerializeAsString();
    std::string bytes;
    append_frame(bytes, FrameHeader::Kind::message, std::as_bytes(std::span(message)));
    if (frame.has_write() && maker.below(4) != 0)
      bytes += payload_for(frame.write().terms(), stream->path());
    if (!push(cluster, *stream, bytes, maker.below(8) == 0) || maker.below(6) == 0) stream.reset();
    if (maker.below(20) == 0) cluster.advance(1ms * maker.below(3000));
  }
  // Otherwise the frames would all have been refused at the door.
  CHECK(holder.statistics().cluster.sent_bytes != 0);
  CHECK(holder.statistics().cluster.received_bytes != 0);

  streams = {};
  CHECK(cluster.leaks().empty());
  CHECK(holder.open_streams() == 0);
  CHECK(serves(member.cache, keys));
  CHECK(put(member.cache, chain(99, 2))->count(Code::ok) == 2);
  CHECK(serves(holder.cache, chain(99, 2)));
}

}  // namespace
}  // namespace kvactor::test
