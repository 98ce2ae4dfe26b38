#include "tests/sim/ledger.hpp"

#include <algorithm>
#include <cstring>

namespace kvactor::sim {

Ledger::Write Ledger::begin_write(std::size_t call) {
  writes_.push_back({call});
  return writes_.size() - 1;
}

void Ledger::fill(std::span<std::byte> bytes, const Key& key, std::size_t part, Write write) {
  test::fill(bytes, {key.low, part}, write);
  std::memcpy(bytes.data(), &write, sizeof write);
}

void Ledger::met(const Fleet& fleet) {
  for (Removal& removal : removals_) {
    const bool is_known = removal.witness == nullptr ||
                          std::ranges::count(fleet.machines, removal.witness, &Machine::node) != 0;
    if (removal.was_whole || !is_known) continue;
    removal.was_whole = true;
    removal.ended = now();
  }
}

void Ledger::check(std::span<const std::byte> bytes, const Key& key, std::size_t part,
                   const Reading& reading) const {
  const std::size_t call = reading.call;
  Write write = 0;
  std::memcpy(&write, bytes.data(), sizeof write);
  std::vector<std::byte> expected(bytes.size());
  fill(expected, key, part, write);
  story_.require(write < writes_.size() && test::same_bytes(bytes, expected), right_bytes,
                 "call {} has loaded what nobody saved as part {} of key {}", call, part, key.low);

  const Written& written = writes_[write];
  for (const Removal& removal : removals_) {
    if (!written.ended || *written.ended > removal.begun) continue;
    const bool is_fenced =
        reading.node == removal.caller || (reading.is_from_peer && removal.witness == nullptr);
    const bool binds = (removal.was_whole && removal.ended < reading.begun) ||
                       (is_fenced && removal.answered < reading.begun);
    const bool names_it =
        removal.keys.empty() ||
        (removal.parts[part] && std::ranges::find(removal.keys, key) != removal.keys.end());
    story_.require(!(binds && names_it), right_bytes,
                   "call {} has loaded part {} of key {} from call {}, which call {} has removed",
                   call, part, key.low, written.call, removal.call);
  }
}

}  // namespace kvactor::sim
