#include "tests/runtime/links/station.hpp"

#include <random>

#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/io/basp_broker.hpp>
#include <caf/io/middleman.hpp>
#include <caf/scoped_actor.hpp>

#include "actors/base/lent_thread.hpp"
#include "runtime/links/middleman.hpp"
#include "runtime/links/network.hpp"
#include "runtime/links/scheduler.hpp"

namespace kvactor::test {
namespace {

/// Only a test that fails waits this long.
constexpr auto ages = std::chrono::seconds(60);

core::cluster::NodeId random_node() {
  std::random_device random;
  return (std::uint64_t{random()} << 32U) | random() | 1U;
}

template <class T, class Call>
std::future<Result<T>> answer_to(Call call) {
  const auto promise = std::make_shared<std::promise<Result<T>>>();
  call([promise](Result<T> result) { promise->set_value(std::move(result)); });
  return promise->get_future();
}

}  // namespace

struct SystemConfig : caf::actor_system_config {
  SystemConfig(core::cluster::NodeId node, Duration peer_timeout) {
    detail::load_scheduler(*this);
    set("scheduler.max-threads", std::size_t{2});
    set("scheduler.max-throughput", std::size_t{8});
    detail::load_middleman(*this, node, peer_timeout);
  }
};

Site::Site() {
  settings.cluster.name = "a cluster / ünï";
  // Longer than any socket's path.
  settings.cluster.folder = path(std::string(150, 'f'));
  settings.timeouts.peer = ages;
}

config::Settings Site::listening() const {
  config::Settings own = settings;
  own.cluster.listen = "127.0.0.1:0";
  return own;
}

struct Station::Parts {
  Parts(const config::Settings& settings, std::shared_ptr<core::PoolMemory> pool,
        std::shared_ptr<backends::net::StreamUpgrade> upgrade)
      : config(node, settings.timeouts.peer),
        open(detail::open_network(system, settings, node, std::move(pool), std::move(upgrade))) {}

  bool receives(const std::string& text, int times) {
    bool is_same = true;
    for (int i = 0; i < times && is_same; ++i) {
      self->receive([&](const std::string& back) { is_same = back == text; },
                    caf::after(ages) >> [&] { is_same = false; });
    }
    return is_same;
  }

  core::cluster::NodeId node = random_node();
  SystemConfig config;
  caf::actor_system system{config};
  Result<detail::OpenNetwork> open;
  caf::scoped_actor self{system};
  // CAF dereferences a null pointer when it spawns a function that has no arguments.
  caf::actor echo = system.spawn(
      [](int /*unused*/) {
        return caf::behavior{[](std::string& text) { return std::move(text); }};
      },
      0);
  caf::actor other;
};

Station::Station(const config::Settings& settings, std::shared_ptr<core::PoolMemory> pool,
                 std::shared_ptr<backends::net::StreamUpgrade> upgrade)
    : parts_(std::make_unique<Parts>(settings, std::move(pool), std::move(upgrade))) {
  if (opened())
    parts_->open->network->publish(caf::actor_cast<caf::strong_actor_ptr>(parts_->echo));
}

Station::~Station() {
  if (opened()) parts_->open->network->stop();
  caf::anon_send_exit(parts_->echo, caf::exit_reason::user_shutdown);
}

const Status& Station::opened() const {
  return parts_->open.status();
}

core::cluster::NodeId Station::node() const {
  return parts_->node;
}

core::cluster::HostId Station::host() const {
  return parts_->open->host;
}

std::shared_ptr<core::link::Streams> Station::streams() const {
  return parts_->open->streams;
}

Result<core::cluster::Leadership> Station::elect(core::cluster::Stance stance) {
  if (!opened()) return opened();
  return answer_to<core::cluster::Leadership>(
             [&](auto then) { parts_->open->network->elect(stance, then); })
      .get();
}

std::string Station::lead() {
  const auto outcome = elect();
  INFO(outcome.message());
  REQUIRE(outcome->is_mine);
  return outcome->address;
}

Status Station::connect(const std::string& address) {
  if (!opened()) return opened();
  const auto actor = answer_to<caf::strong_actor_ptr>([&](auto then) {
                       parts_->open->network->connect(address, then);
                     }).get();
  if (actor) {
    parts_->other = caf::actor_cast<caf::actor>(*actor);
    parts_->self->monitor(parts_->other);
  }
  return actor.status();
}

void Station::start_connecting(const std::string& address) {
  parts_->open->network->connect(address, [](const auto&) {});
}

bool Station::echoes(const std::string& text, int times) {
  for (int i = 0; i < times; ++i) parts_->self->send(parts_->other, text);
  return parts_->receives(text, times);
}

bool Station::echoes_from_caller(const std::string& text, int times) {
  for (int i = 0; i < times; ++i) {
    const actors::LentThread here(parts_->system, 1);
    parts_->self->send(parts_->other, text);
  }
  return parts_->receives(text, times);
}

void Station::disconnect() {
  parts_->open->network->disconnect(parts_->other.node());
}

bool Station::sees_it_go() {
  bool has_gone = false;
  parts_->self->receive([&](const caf::down_msg&) { has_gone = true; }, caf::after(ages) >> [] {});
  return has_gone;
}

std::future<Result<core::shared_index::MappedPool>> Station::map_pool(core::cluster::NodeId owner,
                                                                      bool is_writable) {
  return answer_to<core::shared_index::MappedPool>(
      [&](auto then) { parts_->open->network->map_pool(owner, is_writable, then); });
}

void Station::watch_mappings(std::function<void(std::uint64_t, bool)> changed) {
  parts_->open->network->watch_mappings(std::move(changed));
}

std::size_t Station::broker_entries() {
  auto& middleman = parts_->system.middleman();
  const auto handle = detail::basp_broker_of(parts_->system);
  auto* broker = static_cast<caf::io::basp_broker*>(caf::actor_cast<caf::abstract_actor*>(handle));
  return *answer_to<std::size_t>([&](auto then) {
            middleman.run_later([=] {
              then(broker->ctx.size() + broker->spawn_servers.size() + broker->num_connections());
            });
          }).get();
}

}  // namespace kvactor::test
