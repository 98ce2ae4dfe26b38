#include "core/link/sender.hpp"

#include <array>
#include <utility>

#include "core/link/frame.hpp"
#include "core/model/tally.hpp"

namespace kvactor::core::link {
namespace {

constexpr std::size_t max_stretches = 1024;
/// Bytes whose checksums are known need not stay in the CPU's cache, so more go at a time.
constexpr std::uint64_t lend_bytes = 1_MiB;

/// Calls `visit` with the bytes to send for some of one item. Skipped segments are zeros.
template <class Visit>
void visit_source(const Payload& payload, Payload::Cursor at, std::uint64_t size_bytes,
                  Visit visit) {
  static constexpr std::array<std::byte, 4_KiB> zeros{};
  const auto add = [&](const std::byte* from, std::uint64_t size) {
    if (from != nullptr) return visit(Bytes(from, size));
    for (; size != 0; size -= std::min(size, zeros.size())) {
      visit(Bytes(zeros).first(std::min(size, zeros.size())));
    }
  };
  if (payload.buffers)
    return payload.buffers->visit(payload.items[at.item], at.offset, size_bytes, add);
  payload.visit_slots(at, size_bytes, add);
}

}  // namespace

void Sender::add(const std::string& message, PayloadPointer payload, Sent sent) {
  std::string frames;
  if (!message.empty()) {
    append_frame(frames, FrameHeader::Kind::message, std::as_bytes(std::span(message)));
  }
  if (payload) payload->checksums.resize(payload->slots.items.size());
  queue_.push_back({std::move(frames), std::move(payload), std::move(sent)});
}

Result<bool> Sender::write(std::uint64_t budget_bytes) {
  for (const std::uint64_t limit = stream_bytes_ + budget_bytes; !queue_.empty();) {
    Outgoing& out = queue_.front();
    const bool has_payload = out.payload && !out.payload->is_end(out.next);
    if (out.frames.empty() && !has_payload) {
      const Outgoing done = std::move(out);
      queue_.pop_front();
      if (done.sent) done.sent();
      continue;
    }
    if (stream_bytes_ >= limit) return false;
    Result<std::size_t> taken = std::size_t{0};
    if (!has_payload) {
      taken = write_some(out);
    } else if (!out.payload->use([&] {
                 if (out.covered_bytes == 0) cover_next_pieces(out);
                 taken = write_some(out);
               })) {
      return explained(Code::cancelled);
    }
    if (!taken) return taken.status();
    if (*taken == 0) return false;
    is_flushed_ = false;
    stream_bytes_ += *taken;
    const std::size_t of_frames = std::min(*taken, out.frames.size());
    out.frames.erase(0, of_frames);
    if (!has_payload) continue;
    out.payload->advance(out.next, *taken - of_frames);
    out.covered_bytes -= *taken - of_frames;
    payload_bytes_ += *taken - of_frames;
  }
  if (is_flushed_) return true;
  Result<bool> flushed = stream_.flush();
  is_flushed_ = flushed.ok() && *flushed;
  return flushed;
}

/// Takes pieces until a chunk's worth has had to be checksummed.
void Sender::cover_next_pieces(Outgoing& out) {
  Payload& payload = *out.payload;
  if (stream_.path() == Path::tls) {
    for (std::size_t i = 0; i < payload.items.size(); ++i) out.covered_bytes += payload.size_of(i);
    return;
  }
  std::vector<std::uint32_t> sums;
  std::uint64_t computed_bytes = 0;
  for (Payload::Cursor at = out.next;
       !payload.is_end(at) && computed_bytes < chunk_bytes && sums.size() < chunk_pieces;) {
    const std::uint64_t size_bytes = payload.piece_at(at);
    Checksums* known = payload.buffers ? nullptr : &payload.checksums[at.item];
    const std::size_t piece = at.offset / PartDescriptor::piece_bytes;
    std::uint32_t sum = 0;
    if (known != nullptr && piece < known->size()) {
      sum = (*known)[piece];
    } else {
      visit_source(payload, at, size_bytes, [&](Bytes bytes) { sum = disk::checksum(bytes, sum); });
      computed_bytes += size_bytes;
      if (known != nullptr) known->push_back(sum);
      payload.has_new_checksums = true;
    }
    sums.push_back(sum);
    out.covered_bytes += size_bytes;
    payload.advance(at, size_bytes);
  }
  append_frame(out.frames, FrameHeader::Kind::checksums, std::as_bytes(std::span(sums)));
}

Result<std::size_t> Sender::write_some(Outgoing& out) {
  stretches_.clear();
  if (!out.frames.empty()) stretches_.push_back(std::as_bytes(std::span(out.frames)));
  if (out.covered_bytes == 0) return stream_.send(stretches_, false);
  if (!out.payload->is_lent) {
    gather(out, std::min(out.covered_bytes, chunk_bytes + PartDescriptor::piece_bytes));
    return stream_.send(stretches_, false);
  }
  if (!stretches_.empty()) return stream_.send(stretches_, true);
  gather(out, std::min(out.covered_bytes, lend_bytes));
  return stream_.lend(stretches_.front(), stretches_.front().size() < out.covered_bytes);
}

/// Appends the payload's next stretches. Those that are adjacent become one.
void Sender::gather(const Outgoing& out, std::uint64_t limit_bytes) {
  const Payload& payload = *out.payload;
  bool is_full = false;
  for (Payload::Cursor at = out.next; limit_bytes != 0 && !is_full;) {
    const std::uint64_t size_bytes = std::min(limit_bytes, payload.size_of(at.item) - at.offset);
    visit_source(payload, at, size_bytes, [&](Bytes next) {
      is_full = is_full || stretches_.size() == max_stretches;
      if (is_full) return;
      if (!stretches_.empty() &&
          stretches_.back().data() + stretches_.back().size() == next.data()) {
        stretches_.back() = {stretches_.back().data(), stretches_.back().size() + next.size()};
      } else {
        stretches_.push_back(next);
      }
    });
    limit_bytes -= size_bytes;
    payload.advance(at, size_bytes);
  }
}

}  // namespace kvactor::core::link
