#include "core/link/receiver.hpp"

#include <algorithm>
#include <cstring>

namespace kvactor::core::link {
namespace {

/// What is taken from the stream beyond a short frame, so that a small block comes with its
/// message.
constexpr std::size_t read_ahead_bytes = 16_KiB;

Status malformed_frame() {
  return {Code::unreachable, "it has sent a frame that the protocol does not allow"};
}

Status damaged_frame() {
  return {Code::checksum_mismatch, "a frame was damaged on the way"};
}

}  // namespace

bool Receiver::fill(std::size_t size_bytes) {
  if (end_ - begin_ >= size_bytes) return true;
  if (!failure_) return false;
  if (begin_ != 0) {
    std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
    end_ -= std::exchange(begin_, 0);
  }
  // The frame after a chunk is short, and would otherwise take a call of its own.
  const std::size_t room_bytes = std::max(size_bytes + 256, read_ahead_bytes);
  if (end_ == 0 && buffer_.size() > 2 * chunk_bytes) buffer_ = std::vector<std::byte>();
  if (buffer_.size() < room_bytes) buffer_.resize(room_bytes);
  while (end_ < size_bytes && stream_bytes_ < allowed_until_) {
    const Result<std::size_t> got =
        stream_.receive(std::span(buffer_).first(room_bytes).subspan(end_));
    if (!got) failure_ = got.status();
    if (!got || *got == 0) return false;
    end_ += *got;
    stream_bytes_ += *got;
  }
  return end_ >= size_bytes;
}

std::optional<Bytes> Receiver::read_frame(FrameHeader::Kind kind) {
  FrameHeader header;
  if (!failure_ || !fill(sizeof header)) return std::nullopt;
  std::memcpy(&header, buffered().data(), sizeof header);
  if (header.seal != header.expected_seal()) {
    failure_ = damaged_frame();
  } else if (header.kind != kind || header.body_bytes > max_frame_bytes) {
    failure_ = malformed_frame();
  }
  if (!failure_ || !fill(sizeof header + header.body_bytes)) return std::nullopt;
  const Bytes body = buffered().subspan(sizeof header, header.body_bytes);
  begin_ += sizeof header + body.size();
  if (disk::checksum(body) == header.body_checksum) return body;
  failure_ = damaged_frame();
  return std::nullopt;
}

std::optional<Bytes> Receiver::read_message() {
  if (failure_ && !expected_.empty()) failure_ = malformed_frame();
  return read_frame(FrameHeader::Kind::message);
}

bool Receiver::read_checksums() {
  const std::optional<Bytes> body = read_frame(FrameHeader::Kind::checksums);
  if (!body) return false;
  const std::size_t count = body->size() / sizeof(std::uint32_t);
  if (count == 0 || count > chunk_pieces || body->size() % sizeof(std::uint32_t) != 0) {
    failure_ = malformed_frame();
    return false;
  }
  for (std::size_t i = 0; i < count; ++i) {
    std::memcpy(&expected_.emplace_back(), &(*body)[i * sizeof(std::uint32_t)],
                sizeof(std::uint32_t));
  }
  return true;
}

bool Receiver::read_payload(Payload& payload) {
  const bool has_checksums = stream_.path() != Path::tls;
  while (!payload.is_end(next_)) {
    if (!failure_ || (has_checksums && expected_.empty() && !read_checksums())) return false;
    std::uint64_t size_bytes = 0;
    std::size_t pieces = has_checksums ? expected_.size() : chunk_pieces;
    for (Payload::Cursor at = next_; pieces != 0 && !payload.is_end(at) && size_bytes < chunk_bytes;
         --pieces) {
      size_bytes += payload.piece_at(at);
      payload.advance(at, payload.piece_at(at));
    }
    if (!fill(size_bytes)) return false;
    take_chunk(payload, size_bytes);
  }
  next_ = {};
  return true;
}

bool Receiver::check(Payload& payload, Bytes piece) {
  if (stream_.path() == Path::tls) return true;
  const std::uint32_t sum = expected_.front();
  expected_.pop_front();
  if (next_.item < payload.slots.items.size()) {
    payload.checksums.resize(payload.slots.items.size());
    payload.checksums[next_.item].push_back(sum);
    payload.has_new_checksums = true;
  }
  return disk::checksum(piece) == sum;
}

/// After a failure the rest of the payload is read and dropped, so the stream stays in step.
void Receiver::take_chunk(Payload& payload, std::uint64_t size_bytes) {
  runs_.clear();
  for (Bytes rest = buffered().first(size_bytes); !rest.empty();) {
    const Bytes piece = rest.first(payload.piece_at(next_));
    if (!check(payload, piece)) payload.failure = Code::checksum_mismatch;
    const std::byte* from = piece.data();
    const auto add = [&](std::byte* to, std::uint64_t size) {
      if (to != nullptr) runs_.push_back({to, from, size});
      from += size;
    };
    if (next_.item < payload.slots.items.size()) payload.visit_slots(next_, piece.size(), add);
    from = piece.data();
    if (payload.buffers) {
      payload.buffers->visit(payload.items[next_.item], next_.offset, piece.size(), add);
    }
    payload.advance(next_, piece.size());
    rest = rest.subspan(piece.size());
  }
  begin_ += size_bytes;
  payload_bytes_ += size_bytes;
  if (payload.failure != Code::ok) return;
  // The copier needs only a rough size, to choose its kind of stores.
  const std::uint64_t whole_bytes = payload.items.size() * payload.size_of(0);
  if (!payload.use([&] { payload.failure = copier_->copy(runs_, whole_bytes); })) {
    payload.failure = Code::cancelled;
  }
}

void Receiver::discard() {
  do {
    begin_ = end_ = 0;
  } while (fill(chunk_bytes));
}

}  // namespace kvactor::core::link
