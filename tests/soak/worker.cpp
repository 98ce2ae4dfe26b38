#include "tests/soak/worker.hpp"

#include <algorithm>
#include <coroutine>
#include <thread>
#include <utility>

#include <fmt/format.h>

namespace kvactor::soak {
namespace {

using namespace std::chrono_literals;
using Kind = OperationKind;
using std::chrono::microseconds;

constexpr int max_open_calls = 8;
constexpr std::uint64_t max_burst_rounds = 6;
constexpr Duration longest_sleep = 200ms;
/// For calls that are meant to succeed, on a loaded machine too.
constexpr Duration ample = 2s;
constexpr Duration longer_than_any_freeze = 10 * peer_timeout;
constexpr std::size_t max_successors = 8;

}  // namespace

struct Detached {
  struct promise_type {
    Detached get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { violate("a coroutine threw"); }
  };
};

template <class T>
Detached await(std::shared_ptr<Call> call, Operation<T> operation) {
  call->complete(co_await operation);
}

Worker::Worker(Engine& engine, Pulse& pulse, std::uint64_t seed)
    : engine_(engine), pulse_(pulse), random_(seed) {
  for (std::size_t each = 0; each < 2 * models.size(); ++each) {
    buffers_.emplace_back(engine, each / 2);
  }
}

void Worker::run() {
  const Settings& settings = engine_.settings;
  while (!engine_.is_stopping) {
    const double rate = engine_.board.are_faults_over ? min_rate : settings.rate;
    const Seconds round_time(static_cast<double>(settings.workers) / rate);
    const auto start = Clock::now();
    const std::uint64_t rounds = 1 + random_.below(max_burst_rounds);
    for (std::uint64_t round = 0; round < rounds && !engine_.board.is_draining; ++round)
      play_round();
    pulse_.activity = nullptr;
    const auto end = start + rounds * round_time;
    while (!engine_.is_stopping && Clock::now() < end) {
      std::this_thread::sleep_for(std::min<Seconds>(end - Clock::now(), longest_sleep));
    }
  }
}

void Worker::check_end() {
  // A slow shutdown returns before the last callbacks. The watchdog bounds this wait.
  while (open_calls_ != 0) std::this_thread::sleep_for(5ms);
  for (Buffer& buffer : buffers_) buffer.reclaim();
}

void Worker::play_round() {
  pulse_.beat("a wait for callbacks");
  while (open_calls_ >= max_open_calls) std::this_thread::sleep_for(5ms);
  const Correlation::Scope scope(engine_.runtime.correlation(), random_.next());
  if (session_ && random_.below(4) == 0) end_session();
  if (const auto invitation = engine_.site.take_invitation()) return join(*invitation);
  const bool is_first = &pulse_ == &engine_.own.pulses.front();
  if (is_first && engine_.own.trap == TrapStage::wanted) return copy_into_trap();
  if (is_neighbour_held()) {
    if (random_.below(5) == 0) return turn_pool_over();
  } else if (!successors_.empty()) {
    copy_whole(Kind::load, successors_.back(), call_timeout);
    return successors_.pop_back();
  }

  const Chain chain = popular_chain(random_, ++engine_.board.rounds);
  const std::uint64_t draw = random_.below(1000);
  if (draw < 400) return load(chain);
  if (draw < 650) return save(chain);
  if (draw < 820) return match(chain);
  if (draw < 880) return begin_session(chain);
  if (draw < 885) return remove_for_good();

  const Cache& cache = engine_.caches.at(chain.model);
  const std::vector<Key> keys = keys_of(cache, chain);
  const Options options = draw_options();
  const auto start = [&](Kind kind, const auto& call) {
    auto record = begin(kind, keys.size(), options);
    follow(std::move(record), call());
  };
  if (draw < 940) return start(Kind::prefetch, [&] { return cache.prefetch(keys, options); });
  if (draw < 980) return start(Kind::inspect, [&] { return cache.inspect(keys, options); });
  if (draw < 995) return start(Kind::remove, [&] { return cache.remove(keys, options); });
  if (draw < 999) return start(Kind::flush, [&] { return cache.flush(options); });
  // One cache is left alone, since a reset would also free what has leaked.
  if (chain.model != tiny_model && random_.below(8) == 0) {
    start(Kind::reset, [&] { return cache.reset(options); });
  }
}

void Worker::match(const Chain& chain) {
  const Cache& cache = engine_.caches.at(chain.model);
  const std::array queries{Query::prefix(), Query::batch(),
                           Query::sliding_window(1 + random_.below(chain.blocks))};
  const Options options = draw_options();
  auto call = begin(Kind::match, chain.blocks, options);
  follow(call, cache.match(keys_of(cache, chain), queries.at(random_.below(3)), options));
}

void Worker::load(const Chain& chain) {
  const Cache& cache = engine_.caches.at(chain.model);
  const std::vector<Key> keys = keys_of(cache, chain);
  Buffer& buffer = next_buffer(chain.model);
  Options options = draw_options();
  Buffers buffers = buffer.for_load(random_, keys, options);
  auto call = begin(Kind::load, keys.size(), options, &buffer);
  Load operation = cache.load(keys, std::move(buffers), options);
  if (random_.below(5) != 0) return follow<Report>(call, std::move(operation));

  count(Style::layers);
  const auto layer = static_cast<std::uint32_t>(random_.below(models.at(chain.model).layers));
  const auto early = operation.wait_layer_for(layer, 100us);
  if ((early ? *early : operation.wait_layer(layer)).ok()) buffer.note_layer(layer);
  call->complete(operation.wait());
}

void Worker::save(const Chain& chain) {
  const Cache& cache = engine_.caches.at(chain.model);
  const std::vector<Key> keys = keys_of(cache, chain);
  Buffer& buffer = next_buffer(chain.model);
  Options options = draw_options();
  Buffers buffers = buffer.for_save(random_, keys, options);
  auto call = begin(Kind::save, keys.size(), options, &buffer);
  follow(call, cache.save(keys, std::move(buffers), options));
}

void Worker::begin_session(const Chain& chain) {
  const Cache& cache = engine_.caches.at(chain.model);
  const Duration expiry = random_.below(5) == 0 ? microseconds(1 + random_.below(20'000)) : ample;
  const Options options = draw_options();
  auto call = begin(Kind::begin_write, chain.blocks, options);
  auto operation = cache.begin_write(keys_of(cache, chain), expiry, options);
  if (session_) return follow(call, std::move(operation));

  const auto session = wait(call, operation);
  if (!session) return;
  session_ = {*session, chain};
  Invitation invitation{chain};
  session->token().copy(invitation.token.data(), invitation.token.size() - 1);
  if (random_.below(3) != 0) engine_.site.invite(invitation);
  if (random_.below(2) == 0) write(*session_);
}

void Worker::end_session() {
  const Session session = *std::exchange(session_, std::nullopt);
  if (random_.below(8) == 0) return;
  const Options options = draw_options();
  auto call = begin(Kind::finish_write, session.chain.blocks, options);
  follow(call, engine_.caches.at(session.chain.model).finish_write(session.handle, options));
}

void Worker::join(const Invitation& invitation) {
  const Chain& chain = invitation.chain;
  const Cache& cache = engine_.caches.at(chain.model);
  const Options options = draw_options();
  auto call = begin(Kind::join_write, chain.blocks, options);
  const auto session =
      wait(call, cache.join_write(invitation.token.data(), keys_of(cache, chain), options));
  if (session) write({*session, chain});
}

void Worker::write(const Session& session) {
  const Chain& chain = session.chain;
  const Cache& cache = engine_.caches.at(chain.model);
  Buffer& buffer = next_buffer(chain.model);
  Options options = draw_options();
  if (random_.below(2) == 0) {
    options.parts = {"tp" + std::to_string(random_.below(models.at(chain.model).parts))};
  }
  Buffers buffers = buffer.for_write(random_, keys_of(cache, chain), options);
  auto call = begin(Kind::write, chain.blocks, options, &buffer);
  follow(call, cache.write(session.handle, std::move(buffers), options));
}

/// Nobody else knows the chain, so nobody saves it again.
void Worker::remove_for_good() {
  const Chain chain{probe_model, random_.next(), models[probe_model].max_blocks};
  if (!save_probe(chain.number)) return;
  const Cache& cache = engine_.caches[probe_model];
  const Options options{.timeout = ample};
  auto call = begin(Kind::remove, chain.blocks, options);
  if (wait(call, cache.remove(keys_of(cache, chain), options)) && load_probe(chain.number) != 0) {
    violate("blocks were loaded after their removal had succeeded");
  }
}

/// The chain is new, so a save has all of it to copy, and the keeper soon evicts it.
void Worker::copy_into_trap() {
  const Copy copy = engine_.own.trapped_copy;
  const std::size_t larger = random_.below(2) == 0 ? medium_model : large_model;
  const Chain chain = copy == Copy::small_load
                          ? Chain{medium_model, random_.next(), 1}
                          : Chain{larger, random_.next(), models.at(larger).max_blocks};
  const Duration timeout = random_.below(4) == 0 ? call_timeout : longer_than_any_freeze;
  if (copy == Copy::save) {
    copy_whole(Kind::save, chain, timeout, true);
    copy_whole(Kind::load, chain, call_timeout);
  } else if (copy_whole(Kind::save, chain, ample) == chain.blocks) {
    copy_whole(Kind::load, chain, timeout, true);
  }
}

bool Worker::is_neighbour_held() const {
  for (std::size_t other = 0; other < node_count; ++other) {
    const bool is_near = roles.at(other).name.front() == roles.at(engine_.index).name.front();
    if (is_near && engine_.board.nodes.at(other).trap == TrapStage::holding) return true;
  }
  return false;
}

void Worker::turn_pool_over() {
  const std::size_t model = random_.below(2) == 0 ? medium_model : large_model;
  const Chain chain{model, random_.next(), models.at(model).max_blocks};
  copy_whole(Kind::save, chain, call_timeout);
  if (successors_.size() == max_successors) successors_.pop_front();
  successors_.push_back(chain);
}

bool Worker::save_probe(std::uint64_t number) {
  const Chain chain{probe_model, number, models[probe_model].max_blocks};
  return copy_whole(Kind::save, chain, ample) == chain.blocks;
}

std::size_t Worker::load_probe(std::uint64_t number) {
  return copy_whole(Kind::load, {probe_model, number, models[probe_model].max_blocks}, ample);
}

void Worker::reset_caches() {
  const Options options{.timeout = ample};
  for (const Cache& cache : engine_.caches) {
    const auto call = begin(Kind::reset, 0, options);
    (void)wait(call, cache.reset(options));
  }
}

std::size_t Worker::copy_whole(Kind kind, const Chain& chain, Duration timeout, bool lays_trap) {
  const Cache& cache = engine_.caches.at(chain.model);
  const std::vector<Key> keys = keys_of(cache, chain);
  Buffer& buffer = next_buffer(chain.model);
  const Options options{.timeout = timeout};
  Buffers buffers = kind == Kind::load ? buffer.for_whole_load(random_, keys, options)
                                       : buffer.for_write(random_, keys, options);
  const auto call = begin(kind, keys.size(), options, &buffer);
  if (lays_trap) engine_.trap->lay(buffer.memory());
  const Result<Report> report =
      kind == Kind::load ? wait<Report>(call, cache.load(keys, std::move(buffers), options))
                         : wait(call, cache.save(keys, std::move(buffers), options));
  if (lays_trap) engine_.trap->lift();
  last_status_ = report.status();
  return report->count(Code::ok);
}

Options Worker::draw_options() {
  Options options;
  if (random_.below(8) == 0) options.timeout = microseconds(1 + random_.below(2000));
  if (random_.below(4) == 0) options.when_full = WhenFull::refuse;
  if (random_.below(2) == 0) options.external_id = random_.next();
  if (random_.below(4) == 0) options.trace_id = std::to_string(random_.next());
  return options;
}

Buffer& Worker::next_buffer(std::size_t model) {
  Buffer& buffer = buffers_.at(2 * model + ++turns_.at(model) % 2);
  pulse_.beat("a wait for the callback that returns a buffer");
  buffer.reclaim();
  return buffer;
}

std::shared_ptr<Call> Worker::begin(Kind kind, std::size_t keys, const Options& options,
                                    Buffer* buffer) {
  pulse_.beat(to_string(kind).data());
  return std::make_shared<Call>(engine_, kind, keys, options, buffer, open_calls_);
}

void Worker::count(Style style) {
  ++engine_.board.styles.at(static_cast<std::size_t>(style));
}

template <class T>
void Worker::follow(std::shared_ptr<Call> call, Operation<T> operation) {
  const std::uint64_t draw = random_.below(20);
  const microseconds moment(random_.below(2) * random_.below(1000));
  if (draw < 6) {
    (void)wait(call, operation);
  } else if (draw < 8) {
    count(Style::poll);
    while (!operation.ready()) (void)operation.wait_for(moment + 2ms);
    call->complete(operation.wait());
  } else if (draw < 14) {
    count(Style::callback);
    const auto callback = [call](const Result<T>& result) { call->complete(result); };
    if (engine_.plant != Plant::lost_completion) operation.then(callback);
    if (engine_.plant == Plant::double_completion) callback(operation.wait());
  } else if (draw < 16) {
    count(Style::coroutine);
    await(std::move(call), std::move(operation));
  } else if (draw < 18) {
    count(Style::cancel);
    (void)operation.wait_for(moment);
    operation.cancel();
    call->complete(operation.wait());
  } else {
    count(Style::drop);
    (void)operation.wait_for(moment);
    operation = {};
    call->dropped();
  }
}

template <class T>
Result<T> Worker::wait(const std::shared_ptr<Call>& call, const Operation<T>& operation) {
  count(Style::wait);
  Result<T> result = operation.wait();
  call->note_lateness();
  call->complete(result);
  return result;
}

}  // namespace kvactor::soak
