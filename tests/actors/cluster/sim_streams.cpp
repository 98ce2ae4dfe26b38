#include "tests/actors/cluster/sim_streams.hpp"

#include <algorithm>
#include <array>
#include <list>
#include <utility>

#include "core/assert.hpp"
#include "core/devices/host.hpp"
#include "tests/actors/cluster/sim_pipe.hpp"

namespace kvactor::test {

using core::link::Bytes;
using core::link::Path;

/// One end of a stream, with the bytes that come to it.
struct SimStreams::End {
  struct Waiter {
    core::link::Stream::Ready ready;
    bool is_early = false;
  };

  NodeId node = 0;
  NodeId peer = 0;
  Path path = Path::tcp;
  std::size_t capacity = 0;
  /// Null once this end is closed.
  std::shared_ptr<End> other;

  /// First come those that have `arrived`, then those on their way, and then those that the other
  /// end has `held` back.
  SimPipe incoming;
  std::size_t arrived = 0;
  std::size_t held = 0;
  std::uint64_t arrived_in_all = 0;
  /// How many more may arrive.
  std::size_t allowance = SIZE_MAX;
  /// The other end is closed, and this one knows.
  bool is_reset = false;
  bool is_awaiting = false;
  Waiter reader;
  Waiter writer;

  [[nodiscard]] bool has_failed() const { return !other || is_reset; }
  [[nodiscard]] std::size_t on_their_way() const { return incoming.size() - arrived - held; }
  [[nodiscard]] bool is_reset_on_its_way() const { return !has_failed() && !other->other; }
  [[nodiscard]] std::size_t room() const { return capacity - other->incoming.size(); }
};

struct SimStreams::Host {
  struct Open {
    NodeId node = 0;
    std::string address;
    Time due;
    core::link::Streams::Opened opened;
  };

  NodeId node = 0;
  std::string address;
  bool is_severed = false;
  bool is_stopped = false;
  core::link::Streams::Accepted accepted;
  std::list<Open> opens;
  std::list<std::unique_ptr<Stream>> unaccepted;
  /// Those whose `Stream` exists.
  std::vector<std::shared_ptr<End>> ends;
};

class SimStreams::Stream final : public core::link::Stream {
 public:
  Stream(SimStreams& all, Host& host, std::shared_ptr<End> end)
      : all_(all), host_(host), end_(std::move(end)) {
    host_.ends.push_back(end_);
  }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() override {
    all_.close(*end_);
    std::erase(host_.ends, end_);
    end_->reader = {};
    end_->writer = {};
  }

  [[nodiscard]] Path path() const override { return end_->path; }
  [[nodiscard]] NodeId peer() const override { return end_->peer; }
  [[nodiscard]] std::string address() const override { return all_.hosts_.at(peer())->address; }

  Result<std::size_t> send(std::span<const Bytes> stretches, bool has_more) override {
    KVACTOR_ASSERT(stretches.size() <= 1024);
    if (end_->has_failed()) return failure();
    std::size_t offered = 0;
    for (const Bytes stretch : stretches) offered += stretch.size();
    const std::size_t taken = all_.some_of(std::min(offered, end_->room()));
    for (std::size_t left = taken; left != 0; stretches = stretches.subspan(1)) {
      const Bytes stretch = stretches[0].first(std::min(left, stretches[0].size()));
      end_->other->incoming.push_copy(stretch);
      left -= stretch.size();
    }
    return sent(taken, has_more);
  }

  Result<std::size_t> lend(Bytes in_pool, bool has_more) override {
    if (end_->has_failed()) return failure();
    const std::shared_ptr<core::PoolMemory> pool = all_.world_.pool_of(end_->node);
    KVACTOR_ASSERT(pool &&
                   std::less_equal<const std::byte*>()(pool->bytes().data(), in_pool.data()) &&
                   std::less_equal<const std::byte*>()(std::to_address(in_pool.end()),
                                                       std::to_address(pool->bytes().end())));
    const std::size_t taken = all_.some_of(std::min(in_pool.size(), end_->room()));
    end_->other->incoming.push_lent(in_pool.first(taken), pool);
    return sent(taken, has_more);
  }

  Result<bool> flush() override {
    if (end_->has_failed()) return failure();
    if (end_->other->held == 0) return true;
    if (end_->path == Path::tls && end_->room() != 0 && all_.one_in(4)) return false;
    hold(0);
    return true;
  }

  Result<std::size_t> receive(std::span<std::byte> room) override {
    // As on Linux, what arrived before a reset can still be read.
    if (end_->arrived == 0 && end_->has_failed()) return failure();
    room = room.first(all_.some_of(std::min(room.size(), end_->arrived)));
    end_->incoming.pop(room);
    end_->arrived -= room.size();
    if (end_->path != Path::tls) damage(room);
    return room.size();
  }

  void when_readable(Ready ready) override { wait(end_->reader, std::move(ready)); }
  void when_writable(Ready ready) override { wait(end_->writer, std::move(ready)); }

 private:
  /// About what a packet or a TLS record that is not full would keep.
  static constexpr std::size_t most_held_bytes = 500;

  static Status failure() { return {Code::unreachable, "the connection was reset"}; }

  std::size_t sent(std::size_t taken, bool has_more) {
    if (taken == 0) return 0;
    const bool holds = has_more || (end_->path == Path::tls && all_.one_in(8));
    hold(holds ? std::min(taken, most_held_bytes) : 0);
    return taken;
  }

  void hold(std::size_t bytes) {
    end_->other->held = bytes;
    all_.await(end_->other);
  }

  void damage(std::span<std::byte> bytes) {
    const std::uint64_t first = all_.received_bytes_;
    all_.received_bytes_ += bytes.size();
    while (!all_.flips_.empty() && *all_.flips_.begin() < all_.received_bytes_) {
      const std::uint64_t at = all_.flips_.extract(all_.flips_.begin()).value();
      bytes[at - first] ^= std::byte{1} << (all_.random_() % 8);
    }
  }

  void wait(End::Waiter& waiter, Ready ready) {
    KVACTOR_ASSERT(!waiter.ready);
    if (!host_.is_stopped) waiter = {std::move(ready), all_.one_in(32)};
  }

  SimStreams& all_;
  Host& host_;
  const std::shared_ptr<End> end_;
};

class SimStreams::Device final : public core::link::Streams {
 public:
  Device(SimStreams& all, Host& host) : all_(all), host_(host) {}

  std::string address() override { return host_.address; }

  void accept(Accepted accepted) override {
    KVACTOR_ASSERT(!host_.accepted);
    if (!host_.is_stopped) host_.accepted = std::move(accepted);
  }

  void open(NodeId node, const std::string& address, Opened opened) override {
    if (host_.is_stopped) return;
    ++all_.opens_;
    if (std::exchange(all_.loses_next_open_, false)) return;
    host_.opens.push_back(
        {node, address, all_.world_.now() + all_.world_.open_timeout, std::move(opened)});
  }

 private:
  SimStreams& all_;
  Host& host_;
};

SimStreams::SimStreams(World world, std::mt19937_64& random)
    : world_(std::move(world)), random_(random) {}

SimStreams::~SimStreams() {
  for (const auto& [node, host] : hosts_) stop(node);
}

void SimStreams::trickle(std::size_t bytes) {
  trickle_ = bytes;
  for (const auto& [node, host] : hosts_) {
    for (const auto& end : host->ends) end->allowance = bytes;
  }
}

std::size_t SimStreams::bytes_in_flight() const {
  std::size_t bytes = 0;
  for (const auto& [node, host] : hosts_) {
    for (const auto& end : host->ends) bytes += end->incoming.size();
  }
  return bytes;
}

std::size_t SimStreams::streams_of(NodeId node) const {
  return hosts_.at(node)->ends.size();
}

std::shared_ptr<core::link::Streams> SimStreams::attach(NodeId node, std::string address) {
  Host& host = *(hosts_[node] = std::make_unique<Host>());
  host.node = node;
  host.address = std::move(address);
  return std::make_shared<Device>(*this, host);
}

void SimStreams::sever(NodeId node) {
  Host& host = *hosts_.at(node);
  host.is_severed = true;
  host.unaccepted.clear();
  for (const auto& end : host.ends) close(*end);
}

void SimStreams::stop(NodeId node) {
  sever(node);
  Host& host = *hosts_.at(node);
  host.is_stopped = true;
  host.accepted = nullptr;
  host.opens.clear();
  // A callback may be the last owner of a stream.
  for (const auto& end : std::vector(host.ends)) {
    const std::array dropped{std::exchange(end->reader, {}), std::exchange(end->writer, {})};
  }
}

std::size_t SimStreams::some_of(std::size_t bytes) {
  if (bytes == 0 || !one_in(8)) return bytes;
  const std::size_t most = std::max<std::size_t>(bytes >> (random_() % 12), 1);
  return 1 + random_() % most;
}

void SimStreams::await(const std::shared_ptr<End>& end) {
  if (!std::exchange(end->is_awaiting, true)) awaiting_.push_back(end);
}

/// Any part of what is on its way from this end may still arrive ahead of the reset.
void SimStreams::close(End& end) {
  const std::shared_ptr<End> other = std::exchange(end.other, nullptr);
  if (!other) return;
  end.incoming.keep_only(end.arrived = end.held = 0);
  const std::size_t late = other->on_their_way();
  other->incoming.keep_only(other->arrived + (one_in(2) ? late : random_() % (late + 1)));
  other->held = 0;
  await(other);
}

bool SimStreams::carry() {
  std::erase_if(awaiting_, [](const auto& end) {
    end->is_awaiting =
        !end->has_failed() && (end->on_their_way() != 0 || end->is_reset_on_its_way());
    return !end->is_awaiting;
  });
  if (awaiting_.empty()) return false;
  const std::size_t first = random_() % awaiting_.size();
  for (std::size_t tried = 0; tried < awaiting_.size(); ++tried) {
    End& end = *awaiting_[(first + tried) % awaiting_.size()];
    if (!world_.is_open(end.peer, end.node)) continue;
    std::size_t bytes = some_of(std::min(end.on_their_way(), end.allowance));
    if (bytes == 0) {
      end.is_reset = end.is_reset_on_its_way();
      if (end.is_reset) return true;
      continue;
    }
    if (stall_after_ && end.arrived_in_all + bytes > *stall_after_) {
      bytes = end.allowance = *stall_after_ - std::min(*stall_after_, end.arrived_in_all);
      stall_after_.reset();
    }
    end.arrived += bytes;
    end.arrived_in_all += bytes;
    end.allowance -= bytes;
    return true;
  }
  return false;
}

bool SimStreams::call_back(NodeId node) {
  Host& host = *hosts_.at(node);
  if (finish_open(host)) return true;
  if (host.accepted && !host.unaccepted.empty()) {
    std::unique_ptr<Stream> stream = std::move(host.unaccepted.front());
    host.unaccepted.pop_front();
    host.accepted(std::move(stream));
    return true;
  }
  std::vector<End::Waiter*> due;
  for (const auto& end : host.ends) {
    const auto consider = [&](End::Waiter& waiter, bool can_go_on) {
      if (waiter.ready && (can_go_on || waiter.is_early)) due.push_back(&waiter);
    };
    consider(end->reader, end->has_failed() || end->arrived != 0);
    consider(end->writer, end->has_failed() || end->room() != 0);
  }
  if (due.empty()) return false;
  std::exchange(*due[random_() % due.size()], {}).ready();
  return true;
}

/// A handshake needs both directions, and both nodes to run. A refusal needs only the directions.
bool SimStreams::finish_open(Host& host) {
  for (auto open = host.opens.begin(); open != host.opens.end(); ++open) {
    const auto finish = [&](Result<std::unique_ptr<core::link::Stream>> result) {
      const core::link::Streams::Opened opened = std::move(open->opened);
      host.opens.erase(open);
      opened(std::move(result));
      return true;
    };
    const auto fail = [&](const char* cause) {
      return finish(Status(Code::unreachable, open->address + ": " + cause));
    };
    const auto found = hosts_.find(open->node);
    if (host.is_severed || found == hosts_.end() || open->address.empty() ||
        found->second->address != open->address) {
      return fail("that node does not listen there");
    }
    if (world_.now() >= open->due) return fail("no answer in time");
    Host& other = *found->second;
    if (!world_.is_open(host.node, other.node) || !world_.is_open(other.node, host.node)) continue;
    if (other.is_severed) return fail("the connection was refused");
    if (!world_.runs(other.node)) continue;

    const auto end_at = [this](const Host& here, const Host& there) {
      auto end = std::make_shared<End>();
      end->node = here.node;
      end->peer = there.node;
      end->path = path;
      end->capacity = buffer_bytes;
      end->allowance = trickle_.value_or(SIZE_MAX);
      return end;
    };
    const std::shared_ptr<End> own = end_at(host, other);
    own->other = end_at(other, host);
    own->other->other = own;
    other.unaccepted.push_back(std::make_unique<Stream>(*this, other, own->other));
    return finish(std::unique_ptr<core::link::Stream>(std::make_unique<Stream>(*this, host, own)));
  }
  return false;
}

SimStreams::Time SimStreams::next_due(NodeId node) const {
  const Host& host = *hosts_.at(node);
  return host.opens.empty() ? Time::max() : host.opens.front().due;
}

}  // namespace kvactor::test
