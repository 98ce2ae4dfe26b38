#include "tests/actors/cluster/sim_cluster.hpp"

#include <numeric>

#include "core/assert.hpp"
#include "tests/actors/cluster/sim_node.hpp"
#include "tests/actors/cluster/sim_state.hpp"
#include "tests/support/sim_disk.hpp"

namespace kvactor::test {

SimCluster::SimNode* SimCluster::State::find(const std::string& address) {
  return nodes.at(std::stoul(address) - 1).get();
}

bool SimCluster::State::is_open(const Node& from, const Node& to, Traffic traffic) const {
  if (from.is_cut_off || to.is_cut_off) return false;
  if (traffic == Traffic::streams && (from.are_streams_cut || to.are_streams_cut)) return false;
  return !cuts.contains({&from, &to, traffic}) && !cuts.contains({&from, &to, Traffic::all});
}

SimStreams::World SimCluster::State::world_of_streams() {
  using core::cluster::NodeId;
  const auto node = [this](NodeId id) -> SimNode& { return *nodes.at((id >> 40U) - 1); };
  return {[this] { return now; },
          [this, node](NodeId from, NodeId to) {
            return is_open(node(from), node(to), Traffic::streams);
          },
          [node](NodeId id) { return node(id).runs(); },
          [node](NodeId id) { return node(id).pool.lock(); }, peer_timeout};
}

/// Moves one message, or the news that the link is closed.
bool SimCluster::State::carry(End& from, End& to) {
  if (to.scribe->detached() || !to.node->runs()) return false;
  const bool is_cut = !is_open(*from.node, *to.node, Traffic::control);
  auto& sent = from.node->multiplexer.output_buffer(from.scribe->hdl());
  auto& arrived = to.node->multiplexer.virtual_network_buffer(to.scribe->hdl());
  if (!is_cut && !sent.empty()) {
    note(sent.size());
    from.node->link_bytes += sent.size();
    to.node->link_bytes += sent.size();
    arrived.insert(arrived.end(), sent.begin(), sent.end());
    sent.clear();
  }
  const auto read = [&] { return to.node->multiplexer.try_read_data(to.scribe->hdl()); };
  if (!arrived.empty() && to.node->attempt(read)) return true;
  if (is_cut || !from.scribe->detached()) return false;
  to.node->close(to);
  return true;
}

/// The moves are those of the bytes in streams, of each node's actors, of its streams' callbacks,
/// and of each control link in both directions.
bool SimCluster::State::move(std::size_t which) {
  if (which-- == 0) return streams.carry();
  if (which < 2 * nodes.size()) {
    SimNode& node = *nodes[which / 2];
    const auto step_node = [&] {
      return which % 2 == 0 ? node.step() : streams.call_back(node.id);
    };
    return node.runs() && node.attempt(step_node);
  }
  which -= 2 * nodes.size();
  const std::shared_ptr<Link> link = links[which / 2];
  return carry((*link)[which % 2], (*link)[1 - which % 2]);
}

bool SimCluster::State::step() {
  const std::size_t count = timeline->size();
  const std::size_t first = count == 1 ? 0 : random() % count;
  for (std::size_t tried = 0; tried < count; ++tried) {
    if ((*timeline)[(first + tried) % count]->step_own()) return true;
  }
  return false;
}

bool SimCluster::State::step_own() {
  std::erase_if(links, [](const auto& link) {
    return (*link)[0].scribe->detached() && (*link)[1].scribe->detached();
  });
  // A stride without a common factor visits each once.
  const std::size_t count = 1 + 2 * nodes.size() + 2 * links.size();
  std::size_t stride = 1 + random() % count;
  while (std::gcd(stride, count) != 1) ++stride;
  for (std::size_t tried = 0, which = random() % count; tried < count; ++tried) {
    if (!move(which = (which + stride) % count)) continue;
    note(which + static_cast<std::uint64_t>(now.time_since_epoch().count()));
    if (after_move) after_move();
    return true;
  }
  return false;
}

void SimCluster::State::skip(Duration time) {
  for (State* each : *timeline) {
    each->now += time;
    for (const auto& node : each->nodes) node->scheduler.clock().advance_time(time);
  }
}

core::Time SimCluster::State::next_due() {
  core::Time due = core::Time::max();
  for (const auto& node : nodes) {
    auto& clock = node->scheduler.clock();
    if (clock.has_pending_timeout()) due = std::min(due, clock.schedule().begin()->first);
    for (const SimDisk* disk : node->disks) {
      if (node->runs()) due = std::min(due, disk->next_due());
    }
    if (node->runs()) due = std::min(due, streams.next_due(node->id));
  }
  return due;
}

/// One move, or else the next timer, or else `limit`. False when that is reached.
bool SimCluster::State::step_until(core::Time limit) {
  if (step()) return true;
  core::Time due = core::Time::max();
  for (State* each : *timeline) due = std::min(due, each->next_due());
  skip(std::max(std::min(due, limit) - now, Duration::zero()));
  return due <= limit;
}

SimCluster::SimCluster(CacheSpec spec, Spread spread, std::uint64_t seed)
    : state_(std::make_unique<State>(*this, std::move(spec), spread, seed)) {}

SimCluster::~SimCluster() {
  state_->after_move = nullptr;
  state_->cuts.clear();
  for (const auto& node : state_->nodes) {
    node->is_frozen = node->is_cut_off = node->are_streams_cut = false;
    node->frozen_actor.clear();
    node->on_chunk = nullptr;
    node->on_runs = nullptr;
    node->around_move = nullptr;
  }
  for (const auto& node : state_->nodes) node->runtime = Runtime();
  advance(peer_timeout);
  state_->links.clear();
  state_->nodes.clear();
  std::erase(*state_->timeline, state_.get());
}

void SimCluster::share_time_with(SimCluster& other) {
  KVACTOR_ASSERT(state_->nodes.empty());
  state_->now = other.state_->now;
  state_->timeline = other.state_->timeline;
  state_->timeline->push_back(state_.get());
}

Node& SimCluster::add(const NodeOptions& options) {
  const core::cluster::NodeId id = (state_->nodes.size() + 1) << 40U;
  SimNode& node = *state_->nodes.emplace_back(std::make_unique<SimNode>(*state_, id));
  if (options.leads_out_of_reach) {
    node.make_leader();
    for (const auto& other : state_->nodes) {
      if (other.get() != &node) part(node, *other, Traffic::control);
    }
  }
  node.start(options);
  advance(100ms);
  return node;
}

void SimCluster::lose_records() {
  state_->records.clear();
}

bool SimCluster::step() {
  return state_->step();
}

void SimCluster::run_until_idle() {
  while (step()) continue;
}

void SimCluster::run_until(const std::function<bool()>& done) {
  while (!done()) {
    const bool stepped = step();
    KVACTOR_ASSERT(stepped);
  }
}

void SimCluster::advance(Duration time) {
  const core::Time limit = state_->now + time;
  while (state_->step_until(limit)) continue;
}

Duration SimCluster::elapsed() const {
  return state_->now - state_->start;
}

void SimCluster::skip(Duration time) {
  state_->skip(time);
}

std::uint64_t SimCluster::history() const {
  return state_->history;
}

void SimCluster::after_each_move(std::function<void()> hook) {
  state_->after_move = std::move(hook);
}

SimStreams& SimCluster::streams() {
  return state_->streams;
}

void SimCluster::cut(const Node& from, const Node& to, Traffic traffic) {
  state_->cuts.emplace(&from, &to, traffic);
}

void SimCluster::heal(const Node& from, const Node& to, Traffic traffic) {
  const bool was_cut = !state_->cuts.extract({&from, &to, traffic}).empty();
  KVACTOR_ASSERT(was_cut);
}

void SimCluster::part(const Node& one, const Node& other, Traffic traffic) {
  cut(one, other, traffic);
  cut(other, one, traffic);
}

void SimCluster::rejoin(const Node& one, const Node& other, Traffic traffic) {
  heal(one, other, traffic);
  heal(other, one, traffic);
}

bool SimCluster::is_open(const Node& from, const Node& to, Traffic traffic) const {
  return state_->is_open(from, to, traffic);
}

std::string SimCluster::leaks() {
  advance(4 * peer_timeout);
  std::string found;
  for (const auto& node : state_->nodes) {
    if (node->published && !node->is_frozen) found += node->leaks();
  }
  return found;
}

}  // namespace kvactor::test
