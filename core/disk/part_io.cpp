#include "core/disk/part_io.hpp"

#include <algorithm>
#include <utility>

namespace kvactor::core::disk {
namespace {

/// Calls `visit` for the memory of each stretch of the member's bytes `from` up to `to`.
template <class Visit>
void visit_memory(const Batch::Member& member, std::uint64_t from, std::uint64_t to, Visit visit) {
  while (from < to) {
    const std::uint64_t within = from % member.extent_bytes;
    const std::uint64_t size_bytes = std::min(to - from, member.extent_bytes - within);
    visit(std::span(member.extents[from / member.extent_bytes] + within, size_bytes));
    from += size_bytes;
  }
}

std::uint32_t checksum_of(const Batch::Member& member, std::size_t piece) {
  std::uint32_t sum = 0;
  visit_memory(member, piece * piece_bytes, std::min((piece + 1) * piece_bytes, member.size_bytes),
               [&](std::span<std::byte> bytes) { sum = checksum(bytes, sum); });
  return sum;
}

}  // namespace

Batch::Member::Member(const Inventory& inventory, EntryId id, std::uint64_t file_offset)
    : entry(id),
      extent_bytes(inventory.fit(inventory[id].cache, inventory[id].part).slot_bytes),
      size_bytes(inventory.part_bytes(inventory[id].cache, inventory[id].part)),
      offset(file_offset),
      checksums(divide_up(size_bytes, piece_bytes)) {
  for (const Pool::Offset extent : inventory[id].extents) {
    extents.push_back(inventory.pool().address(extent));
  }
}

std::uint64_t Batch::start() const {
  return members.front().offset / page_bytes * page_bytes;
}

std::uint64_t Batch::end() const {
  return members.empty() ? 0 : members.back().offset + stored_bytes(members.back().size_bytes);
}

bool Batch::accepts(std::uint64_t offset, std::uint64_t size_bytes) const {
  if (members.empty()) return true;
  const std::uint64_t longest_gap = is_packed(size_bytes) ? page_bytes : 0;
  return is_packed(size_bytes) == is_packed(members.front().size_bytes) && offset >= end() &&
         offset - end() <= longest_gap && members.size() < max_members &&
         offset + stored_bytes(size_bytes) - start() <= max_bytes;
}

Transfer Batch::transfer(const std::shared_ptr<Batch>& batch, std::shared_ptr<File> file) {
  return {batch->access_, std::move(file), batch->start(), batch->lay_out(),
          [batch](Errno error) { batch->ended(error); }};
}

Spans Batch::lay_out() {
  if (is_packed(members.front().size_bytes)) {
    buffer_ = Pages(end() - start());
    if (access_ == Access::write) {
      for (const Member& member : members) {
        std::copy_n(member.extents[0], member.size_bytes,
                    &buffer_.bytes()[member.offset - start()]);
      }
    }
    return {buffer_.bytes()};
  }
  Spans memory;
  for (const Member& member : members) {
    visit_memory(member, 0, stored_bytes(member.size_bytes), [&](std::span<std::byte> bytes) {
      if (!memory.empty() && memory.back().data() + memory.back().size() == bytes.data()) {
        memory.back() = {memory.back().data(), memory.back().size() + bytes.size()};
      } else {
        memory.push_back(bytes);
      }
    });
  }
  return memory;
}

/// A file that has been cut short may still have the first members whole.
void Batch::ended(Errno error) {
  if (error != 0 && error != end_of_file) return;
  for (Member& member : members) {
    if (access_ == Access::read && is_packed(member.size_bytes)) {
      std::copy_n(&buffer_.bytes()[member.offset - start()], member.size_bytes, member.extents[0]);
    }
    member.is_intact = true;
    for (std::size_t piece = 0; piece < member.checksums.size(); ++piece) {
      const std::uint32_t sum = checksum_of(member, piece);
      if (std::exchange(member.checksums[piece], sum) != sum) member.is_intact = false;
    }
  }
}

}  // namespace kvactor::core::disk
