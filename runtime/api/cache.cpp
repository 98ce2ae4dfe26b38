#include "kvactor/cache.hpp"

#include <type_traits>

#include "core/model/keys.hpp"
#include "core/model/limits.hpp"
#include "core/model/refusal.hpp"
#include "core/model/tally.hpp"
#include "runtime/api/calls.hpp"
#include "runtime/api/failures.hpp"
#include "runtime/observe/correlator.hpp"

// Checks the arguments of each call, on the caller's thread, and submits it.

namespace kvactor {
namespace {

using detail::CacheState;
using detail::Call;
using detail::OperationHandle;
using detail::SessionState;
using Submitted = Result<detail::OperationPointer>;
using Timeouts = config::Settings::Timeouts;

Status invalid(std::string message) {
  return {Code::invalid_argument, std::move(message)};
}

/// An operation that failed before it could be submitted.
template <class T>
class Refused final : public detail::OperationState {
 public:
  Refused(std::shared_ptr<detail::Gate> gate, detail::Meter meter, std::size_t blocks)
      : OperationState(std::move(gate), std::move(meter)), blocks_(blocks) {}

 private:
  void start(const core::KeepAlive& /*keep_alive*/) override {}

  [[nodiscard]] ResultPointer failed(Status reason) const override {
    T value;
    if constexpr (std::is_same_v<T, Report>)
      value.codes = detail::failure_codes(blocks_, reason.code());
    return std::make_shared<Result<T>>(std::move(reason), std::move(value));
  }

  std::size_t blocks_;
};

Status check_call(const CacheState* cache, const Options& options) {
  if (cache == nullptr) return invalid("the cache is not open");
  if (cache->gate->is_inherited()) return detail::inherited_handle();
  if (options.timeout && *options.timeout < Duration::zero()) {
    return invalid("the timeout is negative");
  }
  return core::check_limit("bytes in the trace id", options.trace_id.size(), core::max_text_bytes);
}

detail::Meter meter_for(const CacheState& cache, OperationKind kind, const Options& options) {
  const core::Time begun = cache.gate->now();
  const core::OperationId id = cache.gate->fresh_id();
  const std::uint64_t external_id =
      options.external_id ? *options.external_id : cache.correlator->external_id(kind, id);
  return {.labels = std::make_shared<const Labels>(
              Labels{id, external_id, options.trace_id.substr(0, core::max_text_bytes)}),
          .kind = kind,
          .begun = begun,
          .cache = {cache.counters, cache.counts},
          .node = cache.counters.get()};
}

Duration default_timeout(const Timeouts& timeouts, OperationKind kind) {
  using enum OperationKind;
  if (kind == match || kind == inspect) return timeouts.match;
  if (kind == load || kind == prefetch) return timeouts.load;
  return kind == flush ? timeouts.flush : timeouts.save;
}

/// What every call shares. `submit(Call&)` checks the remaining arguments, and any failure, thrown
/// or returned, becomes a completed operation of `blocks` blocks.
template <class T, class Submit>
OperationHandle call(const std::shared_ptr<CacheState>& cache, const Options& options,
                     OperationKind kind, std::size_t blocks, Submit submit) noexcept {
  const bool has_gate = cache && !cache->gate->is_inherited();
  Status status;
  detail::Meter meter;
  try {
    if (has_gate) meter = meter_for(*cache, kind, options);
    status = check_call(cache.get(), options);
    if (status) {
      const core::Time deadline = core::deadline_after(
          meter.begun, options.timeout.value_or(default_timeout(cache->timeouts, kind)));
      Call checked{cache, options, deadline, cache->epoch->load(), nullptr, meter};
      Submitted submitted = submit(checked);
      if (submitted) return OperationHandle(std::move(*submitted));
      status = submitted.status();
    }
  } catch (...) {
    status = detail::status_of_exception();
  }
  try {
    auto refused =
        std::make_shared<Refused<T>>(has_gate ? cache->gate : nullptr, std::move(meter), blocks);
    refused->stop(std::move(status));
    return OperationHandle(std::move(refused));
  } catch (...) {
    return {};
  }
}

enum class Keys : std::uint8_t { may_repeat, distinct };

Status select(Call& call, Result<core::Selection> selection, Keys keys) {
  if (!selection) return selection.status();
  if (keys == Keys::distinct) {
    if (Status status = selection->check_distinct_keys(); !status) return status;
  }
  call.selection = std::make_shared<const core::Selection>(std::move(*selection));
  return {};
}

Status select(Call& call, std::span<const Key> keys, Keys rule) {
  return select(call, core::Selection::from(call.cache->shape, keys, call.options), rule);
}

Submitted transfer(const Call& call, core::Direction direction, Buffers buffers,
                   std::shared_ptr<SessionState> session = nullptr) {
  auto map = core::BufferMap::from(std::move(buffers), *call.selection, direction);
  if (!map) return map.status();
  const core::KeepAlive keep_alive = call.cache->gate->enter();
  if (!keep_alive) return core::explained(Code::shut_down);
  auto fence = detail::check_and_mark(call.cache->gpus.lock().get(), *map, *call.selection,
                                      call.options.after);
  if (!fence) return fence.status();
  return detail::submit_transfer(call, direction, std::move(*map), std::move(*fence),
                                 std::move(session));
}

Submitted change_retention(Call& call, std::span<const Key> keys, Duration duration) {
  if (Status status = core::check_limit("bytes in the retainer", call.options.retainer.size(),
                                        core::max_text_bytes);
      !status) {
    return status;
  }
  if (Status status = select(call, keys, Keys::may_repeat); !status) return status;
  return detail::submit_retain(call, duration);
}

Status check_session(const Call& call, const SessionState* session) {
  if (session == nullptr) return invalid("the write session was never begun");
  if (session->cache->epoch != call.cache->epoch) {
    return invalid("the write session belongs to another cache");
  }
  return {};
}

bool picks_blocks(const Options& options) {
  return !options.skip.fits(0) || !options.parts.empty() || !options.groups.empty();
}

template <class Token>
std::vector<Key> derive_keys(const CacheState* cache, std::span<const Token> tokens,
                             std::string_view salt) noexcept try {
  if (cache == nullptr) return {};
  return core::chain_keys(tokens, cache->shape->spec().block_tokens, salt);
} catch (...) {
  return {};
}

}  // namespace

const CacheSpec& Cache::spec() const noexcept {
  static const CacheSpec none;
  return state_ ? state_->shape->spec() : none;
}

std::vector<Key> Cache::keys(std::span<const std::int32_t> tokens,
                             std::string_view salt) const noexcept {
  return derive_keys(state_.get(), tokens, salt);
}

std::vector<Key> Cache::keys(std::span<const std::int64_t> tokens,
                             std::string_view salt) const noexcept {
  return derive_keys(state_.get(), tokens, salt);
}

Operation<Report> Cache::match(std::span<const Key> keys, const Options& options) const noexcept {
  return match(keys, Query::prefix(), options);
}

Operation<Report> Cache::match(std::span<const Key> keys, Query query,
                               const Options& options) const noexcept {
  const auto submit = [&](Call& checked) -> Submitted {
    if (query.kind() == Query::Kind::sliding_window && query.window_blocks() == 0) {
      return invalid("a sliding window needs at least one block");
    }
    if (Status status = select(checked, keys, Keys::may_repeat); !status) return status;
    checked.meter.query = query.kind();
    return detail::submit_match(checked, query);
  };
  return Operation<Report>(
      call<Report>(state_, options, OperationKind::match, keys.size(), submit));
}

Load Cache::load(std::span<const Key> keys, Buffers buffers,
                 const Options& options) const noexcept {
  const auto submit = [&](Call& checked) -> Submitted {
    if (Status status = select(checked, keys, Keys::distinct); !status) return status;
    return transfer(checked, core::Direction::load, std::move(buffers));
  };
  return Load(call<Report>(state_, options, OperationKind::load, keys.size(), submit));
}

Operation<Report> Cache::prefetch(std::span<const Key> keys,
                                  const Options& options) const noexcept {
  const auto submit = [&](Call& checked) -> Submitted {
    if (Status status = select(checked, keys, Keys::distinct); !status) return status;
    return detail::submit_prefetch(checked);
  };
  return Operation<Report>(
      call<Report>(state_, options, OperationKind::prefetch, keys.size(), submit));
}

Operation<Report> Cache::save(std::span<const Key> keys, Buffers buffers,
                              const Options& options) const noexcept {
  const auto submit = [&](Call& checked) -> Submitted {
    if (Status status = select(checked, keys, Keys::distinct); !status) return status;
    return transfer(checked, core::Direction::save, std::move(buffers));
  };
  return Operation<Report>(call<Report>(state_, options, OperationKind::save, keys.size(), submit));
}

Operation<WriteSession> Cache::begin_write(std::span<const Key> keys, Duration expiry,
                                           const Options& options) const noexcept {
  const auto submit = [&](Call& checked) -> Submitted {
    if (expiry <= Duration::zero()) return invalid("a write session's expiry must be positive");
    if (Status status = select(checked, keys, Keys::distinct); !status) return status;
    if (Status status = core::check_limit("parts in a write session", checked.selection->items(),
                                          core::max_reserved_items);
        !status) {
      return status;
    }
    return detail::submit_begin_write(checked, expiry);
  };
  return Operation<WriteSession>(
      call<WriteSession>(state_, options, OperationKind::begin_write, keys.size(), submit));
}

std::string WriteSession::token() const noexcept try {
  if (!state_) return {};
  const CacheState& cache = *state_->cache;
  return detail::SessionToken{state_->root != 0 ? state_->root : cache.node, state_->write,
                              cache.identity.low}
      .text();
} catch (...) {
  return {};
}

Operation<WriteSession> Cache::join_write(std::string_view token, std::span<const Key> keys,
                                          const Options& options) const noexcept {
  const auto submit = [&](Call& checked) -> Submitted {
    const auto parsed = detail::SessionToken::parse(token);
    if (!parsed || parsed->node == 0) return invalid("that is not the token of a write session");
    if (parsed->cache != state_->identity.low) {
      return invalid("the write session belongs to another cache");
    }
    if (Status status = select(checked, keys, Keys::distinct); !status) return status;
    return detail::submit_join_write(checked, *parsed);
  };
  return Operation<WriteSession>(
      call<WriteSession>(state_, options, OperationKind::join_write, keys.size(), submit));
}

Operation<Report> Cache::write(const WriteSession& session, Buffers buffers,
                               const Options& options) const noexcept {
  const std::shared_ptr<SessionState>& state = session.state_;
  const auto submit = [&](Call& checked) -> Submitted {
    if (Status status = check_session(checked, state.get()); !status) return status;
    auto narrowed = state->selection->narrow(options, state->begun);
    if (Status status = select(checked, std::move(narrowed), Keys::may_repeat); !status) {
      return status;
    }
    return transfer(checked, core::Direction::save, std::move(buffers), state);
  };
  return Operation<Report>(
      call<Report>(state_, options, OperationKind::write, session.report().codes.size(), submit));
}

Operation<Report> Cache::finish_write(const WriteSession& session,
                                      const Options& options) const noexcept {
  const std::size_t blocks = session.report().codes.size();
  const auto submit = [&](Call& checked) -> Submitted {
    if (Status status = check_session(checked, session.state_.get()); !status) return status;
    if (session.state_->is_joined) {
      return invalid("a write session is finished where it was begun, not where it was joined");
    }
    if (Status status = core::check_mask(options.skip, blocks); !status) return status;
    if (!options.parts.empty() || !options.groups.empty()) {
      return invalid("finish_write takes no parts or groups: it ends the whole session");
    }
    checked.selection = session.state_->selection;
    return detail::submit_finish_write(checked, session.state_);
  };
  return Operation<Report>(
      call<Report>(state_, options, OperationKind::finish_write, blocks, submit));
}

Operation<Inspection> Cache::inspect(std::span<const Key> keys,
                                     const Options& options) const noexcept {
  const auto submit = [&](Call& checked) -> Submitted {
    if (Status status = select(checked, keys, Keys::may_repeat); !status) return status;
    return detail::submit_inspect(checked);
  };
  return Operation<Inspection>(
      call<Inspection>(state_, options, OperationKind::inspect, keys.size(), submit));
}

Operation<Report> Cache::retain(std::span<const Key> keys, Duration duration,
                                const Options& options) const noexcept {
  const auto submit = [&](Call& checked) -> Submitted {
    if (duration <= Duration::zero()) return invalid("a retention's duration must be positive");
    if (duration > core::max_retention) {
      return invalid("a retention lasts at most one hour (3600 s): retain again to extend it");
    }
    return change_retention(checked, keys, duration);
  };
  return Operation<Report>(
      call<Report>(state_, options, OperationKind::retain, keys.size(), submit));
}

Operation<Report> Cache::release(std::span<const Key> keys, const Options& options) const noexcept {
  const auto submit = [&](Call& checked) {
    return change_retention(checked, keys, Duration::zero());
  };
  return Operation<Report>(
      call<Report>(state_, options, OperationKind::release, keys.size(), submit));
}

Operation<Report> Cache::remove(std::span<const Key> keys, const Options& options) const noexcept {
  const auto submit = [&](Call& checked) -> Submitted {
    if (Status status = select(checked, keys, Keys::may_repeat); !status) return status;
    return detail::submit_remove(checked);
  };
  return Operation<Report>(
      call<Report>(state_, options, OperationKind::remove, keys.size(), submit));
}

Operation<Epoch> Cache::reset(const Options& options) const noexcept {
  const auto submit = [&](Call& checked) -> Submitted {
    if (picks_blocks(options)) {
      return invalid("reset takes no mask, parts or groups: it drops every block");
    }
    return detail::submit_reset(checked);
  };
  return Operation<Epoch>(call<Epoch>(state_, options, OperationKind::reset, 0, submit));
}

Operation<Flushed> Cache::flush(const Options& options) const noexcept {
  const auto submit = [&](Call& checked) -> Submitted {
    if (picks_blocks(options)) {
      return invalid("flush takes no mask, parts or groups: it waits for every block");
    }
    return detail::submit_flush(checked);
  };
  return Operation<Flushed>(call<Flushed>(state_, options, OperationKind::flush, 0, submit));
}

}  // namespace kvactor
