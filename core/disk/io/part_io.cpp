#include "core/disk/io/part_io.hpp"

#include <algorithm>
#include <utility>

#include "core/disk/format.hpp"

namespace kvactor::core::disk {
namespace {

/// Calls `visit` with each span of memory that holds the member's bytes `from` up to `to`.
template <class Visit>
void visit_memory(const PartIo::Member& member, std::uint64_t from, std::uint64_t to, Visit visit) {
  from += member.skipped_bytes;
  to += member.skipped_bytes;
  while (from < to) {
    const std::uint64_t within = from % member.extent_bytes;
    const std::uint64_t size_bytes = std::min(to - from, member.extent_bytes - within);
    visit(std::span(member.extents[from / member.extent_bytes] + within, size_bytes));
    from += size_bytes;
  }
}

Checksums checksums_of(const PartIo::Member& member) {
  Checksums sums(member.descriptor.pieces());
  for (std::size_t piece = 0; piece < sums.size(); ++piece) {
    const std::uint64_t end = std::min((piece + 1) * piece_bytes, member.descriptor.size_bytes);
    visit_memory(member, piece * piece_bytes, end,
                 [&](std::span<std::byte> bytes) { sums[piece] = checksum(bytes, sums[piece]); });
  }
  return sums;
}

}  // namespace

PartIo::Member::Member(std::uint64_t member_id, const Inventory& inventory, EntryId pinned,
                       PartDescriptor described, std::uint64_t file_offset)
    : id(member_id),
      entry(pinned),
      descriptor(std::move(described)),
      offset(file_offset),
      extent_bytes(inventory.fit(inventory[entry].cache, inventory[entry].part).slot_bytes) {
  for (const SlabAllocator::Offset extent : inventory[entry].extents) {
    extents.push_back(inventory.allocator().address(extent));
  }
}

PartIo::Member::Member(std::uint64_t member_id, std::span<std::byte> memory,
                       PartDescriptor described, std::uint64_t file_offset)
    : id(member_id),
      entry(no_entry),
      descriptor(std::move(described)),
      offset(file_offset),
      extents{memory.data()},
      extent_bytes(static_cast<std::uint32_t>(memory.size())) {}

void PartIo::Member::narrow(std::uint64_t from, std::uint64_t to) {
  Checksums& sums = descriptor.checksums;
  sums.erase(sums.begin(), sums.begin() + static_cast<std::ptrdiff_t>(from / piece_bytes));
  descriptor.size_bytes = to - from;
  sums.resize(descriptor.pieces());
  offset += from;
  skipped_bytes = from;
}

std::uint64_t PartIo::start() const {
  return members.front().offset / page_bytes * page_bytes;
}

std::uint64_t PartIo::end() const {
  if (members.empty()) return 0;
  return members.back().offset + padded_bytes(members.back().descriptor.size_bytes);
}

bool PartIo::is_buffered() const {
  return shares_pages(members.front().descriptor.size_bytes);
}

std::byte* PartIo::buffer_of(const Member& member) const {
  return &buffer_.bytes()[member.offset - start()];
}

bool PartIo::accepts(const Member& next) const {
  if (members.empty()) return true;
  const std::uint64_t size_bytes = next.descriptor.size_bytes;
  const std::uint64_t longest_gap = is_buffered() ? page_bytes : 0;
  return shares_pages(size_bytes) == is_buffered() && next.offset >= end() &&
         next.offset - end() <= longest_gap && members.size() < max_members &&
         next.offset + padded_bytes(size_bytes) - start() <= max_bytes;
}

void PartIo::prepare(std::shared_ptr<File> file) {
  request_.file = std::move(file);
  request_.offset = start();
  for (const Member& member : members) {
    if (request_.access == Access::read || member.descriptor.checksums.empty()) {
      unchecked_bytes_ += member.descriptor.size_bytes;
    }
  }
  Spans& memory = request_.memory;
  if (is_buffered()) {
    buffer_ = Pages(end() - start());
    memory = {buffer_.bytes()};
    if (request_.access == Access::read) return;
    for (const Member& member : members) {
      std::copy_n(member.extents[0], member.descriptor.size_bytes, buffer_of(member));
    }
    return;
  }
  const auto append = [&memory](std::span<std::byte> bytes) {
    if (!memory.empty() && memory.back().data() + memory.back().size() == bytes.data()) {
      memory.back() = {memory.back().data(), memory.back().size() + bytes.size()};
    } else {
      memory.push_back(bytes);
    }
  };
  for (const Member& member : members) {
    visit_memory(member, 0, padded_bytes(member.descriptor.size_bytes), append);
  }
}

void PartIo::compute_checksums() {
  for (Member& member : members) {
    if (member.descriptor.checksums.empty()) member.descriptor.checksums = checksums_of(member);
  }
  unchecked_bytes_ = 0;
}

void PartIo::finish(Errno error) {
  error_ = error;
  // A file that has been cut short may still have the first members whole.
  if (error != 0 && error != end_of_file) return;
  if (request_.access == Access::write) {
    compute_checksums();
  } else {
    for (Member& member : members) {
      const PartDescriptor& descriptor = member.descriptor;
      if (is_buffered()) std::copy_n(buffer_of(member), descriptor.size_bytes, member.extents[0]);
      member.is_intact = checksums_of(member) == descriptor.checksums;
    }
  }
  buffer_ = {};
}

}  // namespace kvactor::core::disk
