#include "tests/sim/store/calls.hpp"

#include <fmt/ranges.h>

namespace kvactor::sim::store {
namespace {

constexpr std::byte reused{0xDD};

}  // namespace

/// Visits the bytes of each part, with its block and its index.
template <class Visit>
void Calls::for_each_part(Call& call, Visit visit) const {
  std::span rest(call.bytes);
  for (std::size_t block = 0; !rest.empty(); ++block) {
    for (std::size_t part = 0; part < spec_.parts.size(); ++part) {
      visit(block, part, rest.first(spec_.parts[part].size_bytes));
      rest = rest.subspan(spec_.parts[part].size_bytes);
    }
  }
}

const Call& Calls::start(Call given) {
  Call& call = calls_.emplace_back(std::move(given));
  call.number = calls_.size();
  call.node = call.machine->node;
  call.begun = ledger_.now();
  call.begun_at = story_.now();
  call.began_steady = call.site().is_steady();
  call.upsets_before = call.site().upsets.changes;
  call.drops_before = call.site().dropped_uploads();
  if (story_.is_told) {
    std::string keys;
    for (const Key& key : call.keys) keys += fmt::format(" {}.{}", key.high, key.low);
    story_.tell("call {}: {} on {}, keys [{} ]{}, {} us", call.number, to_string(call.kind),
                call.machine->name, keys, call.part ? fmt::format(", part {}", *call.part) : "",
                call.timeout.count() / 1000);
  }
  ledger_.begin(call);
  call.operation = submit(call);
  pending_.push_back(&call);
  look();
  return call;
}

Call::Any Calls::submit(Call& call) const {
  const Cache& cache = call.node->cache;
  Options options{.timeout = call.timeout};
  if (call.part) options.parts.push_back(spec_.parts[*call.part].name);
  const auto buffers = [&] {
    const std::size_t block_bytes = test::block_bytes_of(cache);
    call.bytes.assign(call.keys.size() * block_bytes, test::untouched);
    return Buffers::contiguous(call.bytes.data(), call.keys.size(), block_bytes);
  };
  switch (call.kind) {
    case OperationKind::save: {
      const Buffers filled = buffers();
      for_each_part(call, [&](std::size_t block, std::size_t part, std::span<std::byte> bytes) {
        Ledger::fill(bytes, call.keys[block], part, call.number);
      });
      return cache.save(call.keys, filled, options);
    }
    case OperationKind::load:
      return cache.load(call.keys, buffers(), options);
    case OperationKind::prefetch:
      return cache.prefetch(call.keys, options);
    case OperationKind::remove:
      return cache.remove(call.keys, options);
    case OperationKind::reset:
      return cache.reset(options);
    case OperationKind::flush:
      return cache.flush(options);
    default:
      return cache.match(call.keys, Query::batch(), options);
  }
}

const Call& Calls::finish(Call given) {
  const Call& call = start(std::move(given));
  std::visit([&](const auto& operation) { (void)operation.wait_for(call.timeout + 1ms); },
             call.operation);
  look();
  story_.require(call.code.has_value(), one_answer, "call {} is past its deadline", call.number);
  return call;
}

void Calls::cancel(const Call& call) {
  story_.tell("call {} is cancelled", call.number);
  std::visit([](const auto& operation) { operation.cancel(); }, call.operation);
  look();
}

void Calls::look() {
  for (std::size_t index = 0; index < pending_.size();) {
    Call& call = *pending_[index];
    if (std::visit([](const auto& operation) { return operation.ready(); }, call.operation)) {
      pending_.erase(pending_.begin() + static_cast<std::ptrdiff_t>(index));
      complete(call);
    } else {
      ++index;
    }
  }
}

void Calls::complete(Call& call) {
  const Status status = std::visit(
      [&](const auto& operation) {
        const auto result = operation.wait();
        if constexpr (requires { result->codes; }) call.codes = result->codes;
        return result.status();
      },
      call.operation);
  call.code = status.code();
  call.ended = ledger_.now();
  call.ended_at = story_.now();
  if (story_.is_told) {
    std::vector<std::string_view> names(call.codes.size());
    std::ranges::transform(call.codes, names.begin(), [](Code code) { return to_string(code); });
    story_.tell("call {} ends: {} [{}] {}", call.number, to_string(*call.code),
                fmt::join(names, " "), status.message());
  }
  story_.count(fmt::format("call: {}", to_string(call.kind)));
  story_.count(fmt::format("store: {} is {}", to_string(call.kind), to_string(*call.code)));
  story_.require(call.code != Code::invalid_argument && call.code != Code::internal_error, heals,
                 "call {} is valid, and was told: {}", call.number, status.message());
  if (call.kind == OperationKind::load) {
    for_each_part(call, [&](std::size_t block, std::size_t part, std::span<std::byte> bytes) {
      if (call.codes[block] == Code::ok) ledger_.check(call, call.keys[block], part, bytes);
    });
  }
  ledger_.end(call);
  test::set_all(call.bytes, reused);
}

Duration Calls::check_deadlines() const {
  Duration next = forever;
  for (const Call* call : pending_) {
    if (call->node->is_frozen) continue;
    const Duration due = call->begun_at + call->timeout;
    story_.require(story_.now() < due, one_answer, "call {} is past its deadline", call->number);
    next = std::min(next, due);
  }
  return next;
}

void Calls::check_ends() const {
  for (const Call& call : calls_) {
    story_.require(call.code.has_value(), one_answer, "call {} never ended", call.number);
    story_.require(test::all_are(call.bytes, reused), hands_off,
                   "the buffers of call {} have changed since it ended", call.number);
  }
}

}  // namespace kvactor::sim::store
