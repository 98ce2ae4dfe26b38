#include "tests/sim/calls.hpp"

#include <algorithm>

#include <fmt/ranges.h>

namespace kvactor::sim {
namespace {

using enum OperationKind;

constexpr std::byte reused{0xDD};
/// After its deadline a call waits this long for a GPU, and then gives up on its buffers.
constexpr Duration gpu_grace = 1010ms;
/// A story names only so many of a call's keys and codes.
constexpr std::size_t most_told = 64;

struct Outcome {
  Status status;
  std::vector<Code> codes;
};

Outcome outcome_of(const Call::Any& any) {
  return std::visit(
      [](const auto& operation) {
        const auto result = operation.wait();
        Outcome outcome{result.status(), {}};
        if constexpr (requires { result->codes; }) outcome.codes = result->codes;
        if constexpr (requires { result->report(); }) outcome.codes = result->report().codes;
        return outcome;
      },
      any);
}

std::vector<std::string_view> names_of(const std::vector<Code>& codes) {
  std::vector<std::string_view> names(std::min(codes.size(), most_told));
  std::ranges::transform(std::span(codes).first(names.size()), names.begin(),
                         [](Code code) { return to_string(code); });
  return names;
}

std::uint64_t own_hits_of(const test::Node& node) {
  const Statistics::Hits hits = node.statistics().hits;
  return hits.memory + hits.disk;
}

/// Visits each part that the call has of a block, with its index in the spec.
template <class AnyCall, class Visit>
void for_each_part(AnyCall& call, const CacheSpec& spec, std::size_t block, Visit visit) {
  auto rest = std::span(call.bytes).subspan(block * (call.bytes.size() / call.keys.size()));
  for (std::size_t part = 0; part < spec.parts.size(); ++part) {
    if (!call.parts[part]) continue;
    visit(part, rest.first(spec.parts[part].size_bytes));
    rest = rest.subspan(spec.parts[part].size_bytes);
  }
}

}  // namespace

Call& Calls::prepare(Call given) {
  Call& call = calls_.emplace_back(std::move(given));
  call.number = calls_.size();
  call.node = call.machine->node;
  call.begun = ledger_.now();
  call.due = story_.now() + *call.options.timeout;
  call.upsets_before = fleet_.upsets;
  if (call.kind == load) call.own_hits_before = own_hits_of(*call.node);
  call.began_whole =
      (call.kind == remove || call.kind == reset) && fleet_.are_running_nodes_together();
  if (story_.is_told) {
    std::vector<std::string> keys;
    keys.reserve(most_told);
    for (std::size_t block = 0; block < std::min(call.keys.size(), most_told); ++block) {
      keys.push_back(std::to_string(call.keys[block].low) +
                     (call.options.skip.contains(block) ? "-" : ""));
    }
    story_.tell("call {}: {} on {}, keys [{}], parts [{}], {} us{}", call.number,
                to_string(call.kind), call.machine->name, fmt::join(keys, " "),
                fmt::join(call.options.parts, " "), call.options.timeout->count() / 1000,
                call.is_on_gpu ? ", GPU" : "");
  }
  if (call.kind != load && call.kind != save && call.kind != write) return call;

  std::size_t block_bytes = 0;
  for (std::size_t part = 0; part < call.parts.size(); ++part) {
    if (call.parts[part]) block_bytes += fleet_.spec.parts[part].size_bytes;
  }
  call.bytes.assign(call.keys.size() * block_bytes, test::untouched);
  by_memory_[call.bytes.data() + call.bytes.size()] = &call;
  if (call.kind == load) return call;
  call.write = ledger_.begin_write(call.number);
  for (std::size_t block = 0; block < call.keys.size(); ++block) {
    for_each_part(call, fleet_.spec, block, [&](std::size_t part, std::span<std::byte> bytes) {
      Ledger::fill(bytes, call.keys[block], part, *call.write);
    });
  }
  return call;
}

void Calls::watch(Call& call, Call::Any operation) {
  call.operation = std::move(operation);
  pending_.push_back(&call);
  look();
}

void Calls::add_callback(Call& call) {
  ++call.callbacks_owed;
  std::visit(
      [&](const auto& operation) {
        operation.then([&call](const Status&) { --call.callbacks_owed; });
      },
      call.operation);
}

void Calls::drop(Call& call) {
  story_.tell("call {} is dropped", call.number);
  story_.count("call: dropped");
  std::erase(pending_, &call);
  call.is_dropped = true;
  call.operation = {};
  call.code = Code::cancelled;
  if (call.write) ledger_.end_write(*call.write);
  test::set_all(call.bytes, reused);
}

void Calls::look() {
  for (std::size_t index = 0; index < pending_.size();) {
    Call& call = *pending_[index];
    if (std::visit([](const auto& operation) { return operation.ready(); }, call.operation)) {
      pending_.erase(pending_.begin() + static_cast<std::ptrdiff_t>(index));
      complete(call);
    } else {
      if (call.kind == load) check_layers(call);
      ++index;
    }
  }
}

void Calls::check_layers(Call& call) {
  // Where the parts differ in their layers, the call has none in common.
  std::uint32_t layers = 0;
  for (std::size_t part = 0; part < call.parts.size(); ++part) {
    if (!call.parts[part]) continue;
    if (layers != 0 && layers != fleet_.spec.parts[part].layers) return;
    layers = fleet_.spec.parts[part].layers;
  }
  if (call.layers_checked == layers) return;
  const auto status = std::get<Load>(call.operation).wait_layer_for(call.layers_checked, 0s);
  if (!status) return;
  ++call.layers_checked;
  if (!*status) return;
  story_.count("path: layer announced early");
  for (std::size_t block = 0; block < call.keys.size(); ++block) {
    if (!call.options.skip.contains(block)) check_block(call, block, call.layers_checked);
  }
}

void Calls::check_block(const Call& call, std::size_t block, std::uint32_t layers) const {
  // A block counts as a hit only when it is whole, which is after its first layers are announced.
  const bool is_from_peer =
      call.machine->options.pool_bytes == 0 || (call.code && call.machine->node == call.node &&
                                                own_hits_of(*call.node) == call.own_hits_before);
  for_each_part(call, fleet_.spec, block, [&](std::size_t part, std::span<const std::byte> bytes) {
    const std::uint32_t all = fleet_.spec.parts[part].layers;
    ledger_.check(bytes.first(bytes.size() / all * std::min(layers, all)), call.keys[block], part,
                  {call.number, call.node, call.begun, is_from_peer});
  });
}

void Calls::complete(Call& call) {
  const auto [status, codes] = outcome_of(call.operation);
  call.code = status.code();
  call.codes = codes;
  story_.tell("call {} ends: {} [{}] {}", call.number, to_string(*call.code),
              fmt::join(names_of(codes), " "), status.message());
  story_.count(fmt::format("call: {}", to_string(call.kind)));
  story_.count(fmt::format("code: {}", to_string(*call.code)));

  const bool is_refused =
      *call.code == Code::invalid_argument || *call.code == Code::invalid_buffers;
  story_.require(!is_refused, heals, "call {} is valid, and was told: {}", call.number,
                 status.message());
  const bool has_report =
      std::holds_alternative<Operation<Report>>(call.operation) || call.kind == load;
  story_.require(!has_report || codes.size() == call.keys.size(), one_answer,
                 "call {} has {} codes for {} keys", call.number, codes.size(), call.keys.size());
  if (call.kind == load) {
    for (std::size_t block = 0; block < codes.size(); ++block) {
      story_.require(!status || !is_failure(codes[block]), one_answer,
                     "call {} is ok, though block {} has failed", call.number, block);
      if (codes[block] == Code::ok) check_block(call, block, UINT32_MAX);
    }
  } else if (call.kind == remove || call.kind == reset) {
    if (status || *call.code == Code::incomplete) note_removal(call);
  } else if (auto* opening = std::get_if<Operation<WriteSession>>(&call.operation)) {
    if (status) on_session(call, *opening->wait());
    // Its result is a copy of the session, and would keep that open.
    call.is_dropped = true;
    call.operation = {};
  }
  if (*call.code == Code::buffers_not_released) return;
  if (call.write) ledger_.end_write(*call.write);
  test::set_all(call.bytes, reused);
}

void Calls::note_removal(const Call& call) {
  std::vector<Key> keys;
  for (std::size_t block = 0; block < call.keys.size(); ++block) {
    if (!call.options.skip.contains(block)) keys.push_back(call.keys[block]);
  }
  if (call.kind == remove && keys.empty()) return;
  const bool is_ok = *call.code == Code::ok;
  const bool was_calm = call.upsets_before == fleet_.upsets;
  for (const Machine& machine : fleet_.machines) {
    if (!is_ok || !was_calm || machine.node != nullptr) continue;
    story_.require(!machine.has_disk(), right_bytes, "call {} is ok, though the disk of {} is away",
                   call.number, machine.name);
    story_.count("path: removal ok with a node down");
  }
  const bool was_whole =
      is_ok && (fleet_.has_disk_under_each_pool() || (call.began_whole && was_calm));
  const Moment now = ledger_.now();
  ledger_.removed({call.number, keys, call.parts, call.begun, now, was_whole,
                   is_ok ? nullptr : call.node, call.node, now});
}

void Calls::check_runs(std::span<const core::Run> runs) const {
  for (const core::Run& run : runs) {
    for (const std::byte* address : {static_cast<const std::byte*>(run.to), run.from}) {
      const auto found = by_memory_.upper_bound(address);
      if (found == by_memory_.end() || std::less()(address, found->second->bytes.data())) continue;
      const Call& call = *found->second;
      story_.require(!call.code || *call.code == Code::buffers_not_released, hands_off,
                     "the buffers of call {} are copied after it has completed", call.number);
    }
  }
}

Duration Calls::check_deadlines() {
  Duration next = forever;
  for (Call* call : pending_) {
    if (call->node->is_frozen || call->machine->is_in_copy) continue;
    if (call->is_on_gpu && story_.now() >= call->due && !std::exchange(call->has_had_grace, true)) {
      call->due = story_.now() + gpu_grace;
    }
    story_.require(story_.now() < call->due, one_answer, "call {} is past its deadline",
                   call->number);
    next = std::min(next, call->due);
  }
  return next;
}

void Calls::check_ends() const {
  for (const Call& call : calls_) {
    story_.require(call.code.has_value(), one_answer, "call {} never ended", call.number);
    story_.require(call.callbacks_owed == 0, one_answer, "call {} owes {} callbacks", call.number,
                   call.callbacks_owed);
    story_.require(*call.code == Code::buffers_not_released || test::all_are(call.bytes, reused),
                   hands_off, "the buffers of call {} have changed since it ended", call.number);
    if (call.is_dropped) continue;
    const Outcome last = outcome_of(call.operation);
    story_.require(last.status.code() == call.code && last.codes == call.codes, one_answer,
                   "call {} has ended twice: {}, and then {}", call.number, to_string(*call.code),
                   to_string(last.status.code()));
  }
}

}  // namespace kvactor::sim
