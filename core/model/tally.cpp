#include "core/model/tally.hpp"

#include <algorithm>
#include <utility>

#include "core/assert.hpp"
#include "core/model/refusal.hpp"

namespace kvactor::core {
namespace {

struct Explanation {
  Code code;
  const char* text;
};

constexpr Explanation explanations[] = {
    {Code::miss, "it is not in the cache"},
    {Code::sdk_timeout, "the deadline passed"},
    {Code::cancelled, "the operation was cancelled"},
    {Code::shut_down, "the runtime has shut down"},
    {Code::overloaded, "other operations hold the pool's room (memory.size)"},
    {Code::no_space,
     "there is no room for it behind the blocks before it (memory.size, "
     "memory.max_blocks; write sessions may hold half of the pool)"},
    {Code::session_ended, "the write session has expired or was finished"},
    {Code::voided, "it was removed, or the cache was reset, during the operation"},
    {Code::not_written, "the session was finished before all its parts were written"},
    {Code::out_of_resources, "the system is out of memory"},
    {Code::file_io_error, "the disk could not read it, and it has been dropped"},
    {Code::checksum_mismatch,
     "its bytes were damaged: on disk, from where it has been dropped, or on the network"},
    {Code::unreachable, "the leader, or another node that it needs, could not be reached"},
    {Code::not_leader, "the cluster's leader has changed"},
    {Code::cuda_memcpy_error, "CUDA refused to queue its copy"},
    {Code::cuda_stream_create_error, "CUDA could not create a stream"},
    {Code::cuda_stream_synchronize_error, "the GPU has failed"},
    {Code::cuda_host_register_error,
     "CUDA could not pin a small buffer for its copies (ulimit -l)"},
    {Code::buffers_not_released,
     "a GPU has hung with a copy in flight; the buffers are NOT released, and must never "
     "be reused"},
};

int weight(Code code) {
  switch (code) {
    case Code::skipped:
      return 0;
    case Code::already_stored:
      return 1;
    case Code::ok:
      return 2;
    case Code::being_written:
      return 3;
    default:
      return 4;
  }
}

}  // namespace

void Tally::record(std::size_t block, Code code) {
  if (weight(code) > weight(codes_[block])) codes_[block] = code;
}

void Tally::record(std::span<const Item> items, std::span<const Code> codes) {
  KVACTOR_ASSERT(items.size() == codes.size());
  for (std::size_t i = 0; i < items.size(); ++i) record(items[i].block, codes[i]);
}

void Tally::record_any(std::span<const Item> items, std::span<const Code> codes) {
  record(items, codes);
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (codes[i] == Code::ok) codes_[items[i].block] = Code::ok;
  }
}

void Tally::fail_from(std::size_t first_block, const Selection& selection, Code code) {
  for (std::size_t block = first_block; block < codes_.size(); ++block) {
    if (!selection.skips(block)) record(block, code);
  }
}

std::size_t Tally::known_blocks() const {
  const auto is_known = [](Code code) { return code != Code::ok && !is_failure(code); };
  return static_cast<std::size_t>(std::ranges::find_if_not(codes_, is_known) - codes_.begin());
}

std::size_t Tally::good_blocks() const {
  return static_cast<std::size_t>(std::ranges::find_if(codes_, is_failure) - codes_.begin());
}

Status Tally::first_failure() const {
  const std::size_t block = good_blocks();
  if (block == codes_.size()) return {};
  return refuse(codes_[block], "block {} of {}: {}", block, codes_.size(), explain(codes_[block]));
}

Report Tally::take_report() {
  const std::size_t blocks = good_blocks();
  return {blocks, std::move(codes_)};
}

void add_successes(std::span<Code> codes, std::span<const Code> others) {
  for (std::size_t i = 0; i < std::min(codes.size(), others.size()); ++i) {
    if (others[i] == Code::ok) codes[i] = Code::ok;
  }
}

const char* explain(Code code) {
  const auto* found = std::ranges::find(explanations, code, &Explanation::code);
  return found != std::end(explanations) ? found->text : "the runtime could not carry it out";
}

}  // namespace kvactor::core
