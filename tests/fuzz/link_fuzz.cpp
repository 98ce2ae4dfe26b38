// The bytes on a direct link. An input begins with a `Setup`. The rest is either what a peer sends,
// in segments between separators, or a message that a real sender sends with a payload.

#include <array>
#include <optional>

#include "core/link/receiver.hpp"
#include "core/link/sender.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace kvactor::fuzz {
namespace {

using core::link::Bytes;
using core::link::FrameHeader;
using core::link::Path;
using core::link::Payload;

constexpr std::string_view separator = "\n--\n";

struct Setup {
  std::uint8_t has_sender = 0;
  std::uint8_t is_tls = 0;
  std::uint8_t is_lent = 0;
  std::uint8_t items = 0;
  /// See `size_for`.
  std::array<std::uint16_t, 2> part_sizes{};
  std::uint16_t extent_size = 0;
  /// Of what one call of the stream moves.
  std::uint16_t step_size = 0;
  /// Counted from 1. With 0, no bit is flipped.
  std::uint32_t flipped_bit = 0;
};

/// Random bytes would hardly ever pass a checksum, so most kinds of segment are given theirs.
enum class Segment : std::uint8_t { raw, message, checksums, piece, header, count };

/// Most sizes are small, and some are of more than one piece.
std::uint64_t size_for(std::uint16_t number) {
  return number >= 0xff00 ? (number & 0xffU) * 300 + 1 : number % 600 + 1;
}

Bytes view(std::string_view text) {
  return std::as_bytes(std::span(text));
}

/// A stream that receives what it has sent. Every other call would have to wait.
class Loop final : public core::link::Stream {
 public:
  Loop(Path path, std::size_t step_bytes) : path_(path), step_bytes_(step_bytes) {}

  std::string bytes;
  std::size_t received_bytes = 0;

  [[nodiscard]] Path path() const override { return path_; }
  [[nodiscard]] core::cluster::NodeId peer() const override { return 1; }
  [[nodiscard]] std::string address() const override { return "loop"; }
  void when_readable(Ready /*ready*/) override {}
  void when_writable(Ready /*ready*/) override {}

  Result<std::size_t> send(std::span<const Bytes> stretches, bool /*has_more*/) override {
    FUZZ_CHECK(stretches.size() <= 1024);
    const std::size_t before = bytes.size();
    const std::size_t limit = before + next_step();
    for (const Bytes stretch : stretches) {
      bytes.append(reinterpret_cast<const char*>(stretch.data()),
                   std::min(stretch.size(), limit - bytes.size()));
    }
    return bytes.size() - before;
  }

  Result<std::size_t> receive(std::span<std::byte> room) override {
    FUZZ_CHECK(!room.empty() && room.size() <= core::link::max_frame_bytes + 1_KiB);
    const std::size_t count = bytes.copy(reinterpret_cast<char*>(room.data()),
                                         std::min(room.size(), next_step()), received_bytes);
    received_bytes += count;
    return count;
  }

 private:
  std::size_t next_step() { return ++calls_ % 2 == 0 ? 0 : step_bytes_; }

  const Path path_;
  const std::size_t step_bytes_;
  std::size_t calls_ = 0;
};

struct PlainCopier final : core::Copier {
  Code copy(std::span<const core::Run> runs, std::uint64_t /*job_bytes*/) noexcept override {
    for (const core::Run& run : runs) std::memcpy(run.to, run.from, run.size_bytes);
    return Code::ok;
  }
};

/// A payload whose extents are allocations of their own, so that ASan sees a byte too many.
struct Slots {
  explicit Slots(const Setup& setup) {
    for (const std::uint16_t size : setup.part_sizes) payload->part_bytes.push_back(size_for(size));
    for (std::uint32_t i = 0; i < setup.items % 8U; ++i) {
      payload->items.push_back({{}, i % 2, i / 2});
      const std::uint64_t size_bytes = payload->size_of(i);
      const std::uint64_t extent_bytes = std::max(size_for(setup.extent_size), size_bytes / 8);
      payload->slots.places.push_back({extents.size(), static_cast<std::uint32_t>(extent_bytes)});
      for (std::uint64_t at = 0; at < size_bytes; at += extent_bytes) {
        payload->slots.extents.push_back(
            extents.emplace_back(std::min(extent_bytes, size_bytes - at)).data());
      }
    }
    payload->slots.items = payload->items;
  }

  [[nodiscard]] std::string contents() const {
    std::string all;
    for (const auto& extent : extents)
      all.append(reinterpret_cast<const char*>(extent.data()), extent.size());
    return all;
  }

  const core::link::PayloadPointer payload = std::make_shared<Payload>();
  std::vector<std::vector<std::byte>> extents;
};

/// What a receiver makes of a stream in which each message is followed by a payload.
struct Reception {
  std::vector<std::string> messages;
  /// Nothing stands for one that was damaged.
  std::vector<std::optional<std::string>> payloads;
  Code failure = Code::ok;

  friend bool operator==(const Reception&, const Reception&) = default;
};

/// The checksums that a receiver keeps for a payload are those of the bytes that it has stored.
void check_checksums(const Slots& slots) {
  const Payload& payload = *slots.payload;
  const std::string contents = slots.contents();
  Bytes rest = view(contents);
  for (Payload::Cursor at; !payload.is_end(at); payload.advance(at, payload.piece_at(at))) {
    const std::uint32_t kept =
        payload.checksums[at.item][at.offset / core::PartDescriptor::piece_bytes];
    FUZZ_CHECK(kept == core::disk::checksum(rest.first(payload.piece_at(at))));
    rest = rest.subspan(payload.piece_at(at));
  }
}

Reception receive(const Setup& setup, const std::string& bytes, std::size_t step_bytes) {
  Loop stream(setup.is_tls % 2 != 0 ? Path::tls : Path::tcp, step_bytes);
  stream.bytes = bytes;
  core::link::Receiver receiver(stream, std::make_shared<PlainCopier>());
  const auto insist = [&](auto read) {
    while (true) {
      const bool is_drained = stream.received_bytes == bytes.size();
      receiver.allow(step_bytes);
      if (read()) return true;
      if (is_drained || !accepted(receiver.failure())) return false;
    }
  };

  Reception got;
  for (std::optional<Bytes> message; got.messages.size() < 8 && insist([&] {
                                       return (message = receiver.read_message()).has_value();
                                     });) {
    got.messages.emplace_back(reinterpret_cast<const char*>(message->data()), message->size());
    const Slots slots(setup);
    if (!insist([&] { return receiver.read_payload(*slots.payload); })) break;
    const bool is_intact = slots.payload->failure == Code::ok;
    if (is_intact && stream.path() != Path::tls) check_checksums(slots);
    got.payloads.push_back(is_intact ? std::optional(slots.contents()) : std::nullopt);
  }
  got.failure = receiver.failure().code();
  FUZZ_CHECK(got.failure == Code::ok || !receiver.read_message());
  return got;
}

std::string stream_of(Input segments) {
  std::string bytes;
  while (!segments.empty()) {
    Input segment(segments.take_until(separator));
    const auto kind = static_cast<Segment>(segment.take() % static_cast<int>(Segment::count));
    if (kind == Segment::header) {
      auto header = segment.take<FrameHeader>();
      header.seal = header.expected_seal();
      bytes += bytes_of(header);
    }
    const Bytes body = view(segment.rest());
    if (kind == Segment::piece) {
      append_frame(bytes, FrameHeader::Kind::checksums, view(bytes_of(core::disk::checksum(body))));
    }
    if (kind == Segment::message || kind == Segment::checksums) {
      append_frame(
          bytes,
          kind == Segment::message ? FrameHeader::Kind::message : FrameHeader::Kind::checksums,
          body);
    } else {
      bytes += segment.rest();
    }
  }
  return bytes;
}

/// What was sent arrives. With a flipped bit, the receiver says so, and passes nothing wrong on.
void check_round_trip(const Setup& setup, const std::string& message) {
  Slots source(setup);
  source.payload->is_lent = setup.is_lent % 2 != 0;
  std::uint8_t next = 0;
  for (auto& extent : source.extents) {
    std::ranges::fill(extent, std::byte{++next});
    extent.back() = std::byte{++next};
  }
  const std::size_t step_bytes = std::max(size_for(setup.step_size), source.contents().size() / 64);
  Loop stream(setup.is_tls % 2 != 0 ? Path::tls : Path::tcp, step_bytes);
  core::link::Sender sender(stream);
  int answers = 0;
  sender.add(message, source.payload, [&] { ++answers; });
  while (!*sender.write(step_bytes)) continue;
  FUZZ_CHECK(answers == 1 && sender.is_idle());

  const Reception sent{{message}, {source.contents()}};
  FUZZ_CHECK(receive(setup, stream.bytes, step_bytes) == sent);
  if (setup.flipped_bit == 0 || stream.path() == Path::tls) return;
  const std::size_t bit = (setup.flipped_bit - 1) % (8 * stream.bytes.size());
  std::as_writable_bytes(std::span(stream.bytes))[bit / 8] ^= std::byte{1} << (bit % 8);
  const Reception got = receive(setup, stream.bytes, step_bytes);
  FUZZ_CHECK(got.messages.empty() || got.messages == sent.messages);
  FUZZ_CHECK(got.payloads.empty() ? got.failure == Code::checksum_mismatch : !got.payloads.front());
}

std::string segment(Segment kind, const std::string& bytes) {
  return bytes_of(kind) + bytes + std::string(separator);
}

}  // namespace

std::vector<std::string> seeds() {
  const std::string message = segment(Segment::message, "window");
  const Setup two_parts{.items = 2, .part_sizes = {2, 4}, .extent_size = 1, .step_size = 6};
  return {
      bytes_of(two_parts) + message + segment(Segment::piece, "abc") +
          segment(Segment::piece, "defgh") + message,
      bytes_of(two_parts) + message + segment(Segment::checksums, "12345678") +
          segment(Segment::raw, "abcdefgh"),
      bytes_of(two_parts) +
          segment(Segment::header, bytes_of(FrameHeader{FrameHeader::Kind::message, 1_MiB})),
      bytes_of(Setup{.is_tls = 1, .items = 1}) + message + segment(Segment::raw, "a"),
      bytes_of(Setup{1, 0, 0, 5, {100, 7}, 32, 50, 900}) + "read",
      bytes_of(Setup{1, 0, 1, 7, {0xffff, 0xfff0}, 0xff10, 0xff80, 100'000}) + "read",
      bytes_of(Setup{1, 1, 0, 3, {0xffff, 7}, 500, 0xff80}) + "read",
  };
}

void run(std::string_view input) {
  Input rest(input);
  const auto setup = rest.take<Setup>();
  if (setup.has_sender % 2 != 0) return check_round_trip(setup, "m" + std::string(rest.rest()));
  // How the bytes are cut on their way makes no difference.
  const std::string bytes = stream_of(rest);
  FUZZ_CHECK(receive(setup, bytes, size_for(setup.step_size)) == receive(setup, bytes, 1_MiB));
}

}  // namespace kvactor::fuzz
