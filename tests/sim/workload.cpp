#include "tests/sim/workload.hpp"

#include <algorithm>

namespace kvactor::sim {
namespace {

using enum OperationKind;

constexpr std::uint64_t deepest = 5;
constexpr std::size_t most_pending = 24;

}  // namespace

std::vector<Key> Workload::all_keys() {
  std::vector<Key> keys;
  for (std::uint64_t path = 2; path < 2U << deepest; ++path) keys.push_back({0, path});
  return keys;
}

Workload::Workload(Story& story, Dice& dice, Fleet& fleet, Calls& calls)
    : story_(story),
      dice_(dice),
      fleet_(fleet),
      calls_(calls),
      haste_odds_(dice.pick({0, 3, 12})),
      removal_odds_(dice.pick({0, 8, 30})),
      reset_odds_(dice.pick({0, 0, 30, 100})),
      cancel_odds_(dice.pick({0, 6, 30})),
      session_odds_(dice.pick({0, 3, 10})),
      depth_(dice.pick<std::uint64_t>({2, 4, deepest})) {
  calls.on_session = [this](const Call& call, WriteSession session) {
    sessions_.push_back({std::move(session), call.machine, call.node, call.keys, call.options.skip,
                         call.kind == join_write});
  };
}

void Workload::act() {
  const std::vector<Call*>& pending = calls_.pending();
  if (!pending.empty() && dice_.one_in(cancel_odds_)) {
    Call& call = *pending[dice_.below(pending.size())];
    if (!call.machine->takes_calls()) return;
    story_.tell("call {} is cancelled", call.number);
    std::visit([](const auto& operation) { operation.cancel(); }, call.operation);
    calls_.look();
    return;
  }
  if (pending.size() >= most_pending) return;
  if (!sessions_.empty() && dice_.one_in(2)) return use_session();
  Machine& machine = fleet_.machines[dice_.below(fleet_.machines.size())];
  if (!machine.takes_calls()) return;
  const OperationKind kind = pick_kind();
  Call& call = submit(pick_call(kind, machine, pick_keys(kind, machine)));
  if (!call.is_dropped && dice_.one_in(4)) calls_.add_callback(call);
}

void Workload::drop_call() {
  for (Call* call : calls_.pending()) {
    // A callback has taken its call over, and dropping one on a GPU hides that the GPU has hung.
    if (call->machine->takes_calls() && call->callbacks_owed == 0 && !call->is_on_gpu) {
      return calls_.drop(*call);
    }
  }
}

OperationKind Workload::pick_kind() {
  if (dice_.one_in(removal_odds_)) return remove;
  if (dice_.one_in(reset_odds_)) return reset;
  if (dice_.one_in(session_odds_)) return begin_write;
  if (dice_.one_in(5)) return dice_.pick({match, match, inspect, prefetch, flush});
  return dice_.one_in(2) ? save : load;
}

std::vector<Key> Workload::pick_keys(OperationKind kind, const Machine& machine) {
  if (kind == reset || kind == flush) return {};
  std::vector<Key>& matched = matched_[&machine];
  if ((kind == load || kind == remove) && !matched.empty() && dice_.one_in(2)) return matched;
  std::vector<Key> keys(1 + dice_.below(depth_));
  std::uint64_t path = 1;
  for (Key& key : keys) key = {0, path = path * 2 + dice_.below(2)};
  if (kind == match) matched = keys;
  return keys;
}

Call Workload::pick_call(OperationKind kind, Machine& machine, std::vector<Key> keys) {
  Call call;
  call.kind = kind;
  call.machine = &machine;
  call.keys = std::move(keys);
  call.options.timeout =
      dice_.one_in(haste_odds_) ? dice_.up_to(50ms) : dice_.pick({300ms, 2000ms, 8000ms});
  call.options.when_full = dice_.one_in(4) ? WhenFull::refuse : WhenFull::wait;
  call.parts.assign(fleet_.spec.parts.size(), true);
  const bool takes_parts =
      kind != reset && kind != flush && kind != join_write && kind != finish_write;
  if (takes_parts && kind != begin_write && dice_.one_in(3)) {
    const std::size_t part = dice_.below(call.parts.size());
    call.parts.assign(call.parts.size(), false);
    call.parts[part] = true;
    call.options.parts.push_back(part == 0 && dice_.one_in(2) ? "first"
                                                              : fleet_.spec.parts[part].name);
  }
  if (!call.keys.empty() && kind != join_write && dice_.one_in(5)) {
    call.options.skip = Mask::first(dice_.below(call.keys.size() + 1));
  }
  call.is_on_gpu =
      machine.gpu && (kind == load || kind == save || kind == write) && dice_.one_in(2);
  if (call.is_on_gpu && dice_.one_in(2)) call.options.after = After::nothing();
  return call;
}

/// Each block in two segments, of which at least one is on the call's device.
Buffers Workload::describe(Call& call) {
  const std::size_t block_bytes = call.bytes.size() / call.keys.size();
  const std::size_t cut = 1 + dice_.below(block_bytes - 1);
  const Device first = call.is_on_gpu ? Device::gpu(0) : Device::cpu();
  const Device second = dice_.one_in(4) ? Device::cpu() : first;
  Buffers buffers;
  for (std::size_t block = 0; block < call.keys.size(); ++block) {
    std::byte* const start = &call.bytes[block * block_bytes];
    buffers.add_block({{start, cut, first}, {start + cut, block_bytes - cut, second}});
  }
  return buffers;
}

Call& Workload::submit(Call given, const Session* session) {
  Call& call = calls_.prepare(std::move(given));
  const Cache& cache = call.node->cache;
  const Options& options = call.options;
  const auto call_cache = [&]() -> Call::Any {
    switch (call.kind) {
      case match:
        return cache.match(call.keys,
                           dice_.pick({Query::prefix(), Query::batch(), Query::sliding_window(2)}),
                           options);
      case load:
        return cache.load(call.keys, describe(call), options);
      case prefetch:
        return cache.prefetch(call.keys, options);
      case save:
        return cache.save(call.keys, describe(call), options);
      case begin_write:
        return cache.begin_write(call.keys, dice_.pick({20ms, 500ms, 3000ms}), options);
      case join_write:
        return cache.join_write(session->handle.token(), call.keys, options);
      case write:
        return cache.write(session->handle, describe(call), options);
      case finish_write:
        return cache.finish_write(session->handle, options);
      case inspect:
        return cache.inspect(call.keys, options);
      case remove:
        return cache.remove(call.keys, options);
      case reset:
        return cache.reset(options);
      case flush:
        return cache.flush(options);
      case retain:
        return cache.retain(call.keys, dice_.pick({20ms, 500ms, 60000ms}), options);
      case release:
        return cache.release(call.keys, options);
    }
    return {};
  };
  calls_.watch(call, call_cache());
  return call;
}

void Workload::use_session() {
  const auto chosen =
      sessions_.begin() + static_cast<std::ptrdiff_t>(dice_.below(sessions_.size()));
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): it may be erased below.
  const Session session = *chosen;
  const bool is_orphan = session.machine->node != session.node;
  if (!is_orphan && !session.machine->takes_calls()) return;
  const OperationKind kind =
      dice_.pick({write, write, write, join_write, finish_write, finish_write});
  const bool is_abandoned = dice_.one_in(10) || (kind == finish_write && session.is_joined);
  if (is_orphan || is_abandoned || kind == finish_write) sessions_.erase(chosen);
  if (is_orphan || is_abandoned) return;

  Machine& other = fleet_.machines[dice_.below(fleet_.machines.size())];
  Machine& machine = kind == join_write && other.takes_calls() ? other : *session.machine;
  Call call = pick_call(kind, machine, session.keys);
  // What the session has left out cannot be written.
  if (kind != finish_write) call.options.skip = session.skip;
  submit(std::move(call), &session);
}

const Call& Workload::start(OperationKind kind, Machine& machine, std::vector<Key> keys,
                            Duration timeout, std::optional<std::size_t> part) {
  Call plain;
  plain.kind = kind;
  plain.machine = &machine;
  if (kind != reset) plain.keys = std::move(keys);
  plain.options.timeout = timeout;
  plain.parts.assign(fleet_.spec.parts.size(), !part);
  if (part) {
    plain.parts[*part] = true;
    plain.options.parts.push_back(fleet_.spec.parts[*part].name);
  }
  return submit(std::move(plain));
}

const Call& Workload::finish(OperationKind kind, Machine& machine, std::vector<Key> keys,
                             std::optional<std::size_t> part) {
  const Call& call = start(kind, machine, std::move(keys), 10s, part);
  std::visit([](const auto& operation) { (void)operation.wait_for(11s); }, call.operation);
  story_.require(call.code.has_value(), one_answer, "call {} is past its deadline", call.number);
  return call;
}

}  // namespace kvactor::sim
