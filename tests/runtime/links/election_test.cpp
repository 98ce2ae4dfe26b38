#include <list>
#include <optional>
#include <thread>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/file/small_files.hpp"
#include "backends/tls/credential.hpp"
#include "backends/transport/addresses.hpp"
#include "backends/transport/host_folder.hpp"
#include "tests/runtime/links/sockets.hpp"
#include "tests/runtime/links/station.hpp"
#include "tests/support/etcd.hpp"
#include "tests/support/process.hpp"

namespace kvactor::test {
namespace {

namespace fs = std::filesystem;
namespace net = backends::net;
using core::cluster::Leadership;
using core::cluster::Stance;

void check_follows(Station& follower, const std::string& address) {
  const auto outcome = follower.elect();
  CHECK_FALSE(outcome->is_mine);
  CHECK(outcome->address == address);
  REQUIRE(follower.connect(outcome->address).message().empty());
  CHECK(follower.echoes("hello"));
}

TEST_CASE("one of the nodes that share a configuration leads, and another takes over") {
  Site site;
  auto& cluster = site.settings.cluster;
  SECTION("by name") {}
  SECTION("by listen") {
    cluster.listen = PlainPort().address;
  }
  SECTION("by listen and leader") {
    cluster.listen = PlainPort().address;
    cluster.leader = net::make_address("localhost", net::port_of(*cluster.listen));
  }
  std::optional<Etcd> etcd;
  SECTION("by etcd") {
    cluster.etcd = {{etcd.emplace().address()}};
  }
  std::optional<Station> first(site.settings);
  Station second(site.settings);
  Station third(site.settings);
  CHECK(second.host() == third.host());

  const std::string address = first->lead();
  check_follows(second, address);
  if (cluster.has_address()) CHECK(net::host_of(second.streams()->address()) == "127.0.0.1");
  CHECK(first->lead() == address);

  first.reset();
  CHECK(second.sees_it_go());
  check_follows(third, second.lead());
}

TEST_CASE("a leader that abstains leaves the lead to the node that stands") {
  Site site;
  auto& cluster = site.settings.cluster;
  SECTION("by name") {}
  SECTION("by listen") {
    cluster.listen = PlainPort().address;
  }
  std::optional<Etcd> etcd;
  SECTION("by etcd, on one port") {
    cluster.etcd = {{etcd.emplace().address()}};
    cluster.listen = PlainPort().address;
    cluster.credential = site.path("credential");
    REQUIRE(net::write_new_credential(site.path("credential")).ok());
    site.settings.timeouts.peer = std::chrono::minutes(1);
  }
  Station engine(site.settings);
  Station bystander(site.settings);
  Station keeper(site.settings);
  engine.lead();
  CHECK(keeper.elect()->can_lead);

  CHECK_FALSE(engine.elect(Stance::abstain)->is_mine);
  CHECK_FALSE(bystander.elect(Stance::abstain)->is_mine);
  const std::string address = keeper.lead();
  CHECK(bystander.elect(Stance::abstain)->address == address);
  check_follows(engine, address);
}

TEST_CASE("of several challengers of a leader that has stopped polling, one takes the lead") {
  Site site;
  site.settings.timeouts.peer = std::chrono::seconds(1);
  Station silent(site.settings);
  site.settings.timeouts.peer = std::chrono::minutes(1);
  const Leadership former = *silent.elect();
  REQUIRE(former.is_held());

  std::list<Station> challengers;
  for (int i = 0; i < 4; ++i) challengers.emplace_back(site.settings);
  std::vector<Leadership> found(challengers.size());
  {
    std::vector<std::jthread> threads;
    for (Station& station : challengers) {
      threads.emplace_back([&station, &former, &own = found[threads.size()]] {
        (void)eventually([&] {
          own = *station.elect(Stance::challenge);
          return !own.address.empty() && own.address != former.address;
        });
      });
    }
  }
  // A challenger that is held up for long is overtaken, and knows that it has been.
  const auto leads = [](const Leadership& each) { return each.is_mine && each.is_held(); };
  REQUIRE(std::ranges::count_if(found, leads) == 1);
  const Leadership& winner = *std::ranges::find_if(found, leads);
  CHECK(winner.deposed == silent.node());
  CHECK_FALSE(former.is_held());
  for (Station& station : challengers)
    CHECK(station.elect(Stance::challenge)->address == winner.address);
  CHECK(silent.elect()->address == winner.address);
}

TEST_CASE("a node that froze as it took the lock is replaced, even with a challenger frozen too") {
  const Site site;
  const net::HostFolder folder(site.settings.cluster.folder);
  Station station(site.settings);
  const std::string path =
      folder.path_of(net::cluster_prefix(site.settings.cluster.name.value_or("")) + "lock");
  const backends::Descriptor file([&] { return open(path.c_str(), O_RDWR | O_CREAT, 0600); });
  REQUIRE(flock(file.get(), LOCK_EX) == 0);
  if (GENERATE(false, true)) {
    struct flock turn {};
    turn.l_type = F_WRLCK;
    REQUIRE(fcntl(file.get(), F_OFD_SETLK, &turn) == 0);
  }
  fs::last_write_time(path, fs::file_time_type::clock::now() - std::chrono::hours(1));

  CHECK_THAT(station.elect().message(), says("not listening yet"));
  CHECK(station.elect(Stance::challenge)->is_mine);
}

TEST_CASE("a leader whose lock is deleted is unsure of its lead, and then begins a new term") {
  const Site site;
  Station leader(site.settings);
  const Leadership first = *leader.elect();
  CHECK(leader.elect()->term == first.term);
  std::error_code raced;
  fs::remove_all(site.settings.cluster.folder.value_or(""), raced);

  CHECK_FALSE(first.is_held());
  const Leadership second = *leader.elect();
  CHECK(second.term != first.term);
  CHECK(second.is_held());
  CHECK_FALSE(first.is_held());
}

TEST_CASE("clusters with other names or folders do not meet") {
  Site site;
  Station one(site.settings);
  site.settings.cluster.name = std::string(5000, 'n');
  Station other(site.settings);
  const Site elsewhere;
  Station far(elsewhere.settings);
  CHECK(one.lead() != other.lead());
  far.lead();
  CHECK(one.host() == other.host());
}

TEST_CASE("with an address, nodes with other folders are on other hosts") {
  const Site here;
  const Site there;
  CHECK(Station(here.listening()).host() != Station(there.listening()).host());
}

TEST_CASE("a node whose listen is not the leader's address opens no port") {
  Site site;
  const PlainPort leader;
  site.settings.cluster.leader = leader.address;
  if (GENERATE(true, false)) site.settings.cluster.listen = "127.0.0.1:0";
  const std::size_t sockets = descriptors_of("socket:");
  Station follower(site.settings);

  const auto outcome = follower.elect();
  CHECK_FALSE(outcome->is_mine);
  CHECK(outcome->address == leader.address);
  CHECK(descriptors_of("socket:") == sockets);
  CHECK(follower.streams()->address().empty());
}

TEST_CASE("a wildcard covers the leader's address only on its port and family") {
  const auto with = [](const std::string& listen, const std::string& leader) {
    return net::Addresses{net::resolve(listen)->front(), leader, {}};
  };
  CHECK(with("0.0.0.0:7", "127.0.0.1:7").may_lead());
  CHECK(with("[::]:7", "127.0.0.1:7").may_lead());
  CHECK_FALSE(with("0.0.0.0:7", "[::1]:7").may_lead());
  CHECK_FALSE(with("0.0.0.0:8", "127.0.0.1:7").may_lead());
  CHECK_FALSE(with("127.0.0.2:7", "127.0.0.1:7").may_lead());
}

TEST_CASE("a wildcard is refused if etcd is only on loopback") {
  Site site;
  const PlainPort etcd;
  auto& cluster = site.settings.cluster;
  cluster.etcd = {{etcd.address}};
  cluster.listen = "0.0.0.0:0";
  cluster.credential = site.path("credential");
  REQUIRE(net::write_new_credential(site.path("credential")).ok());
  const Station station(site.settings);
  CHECK(station.opened().code() == Code::invalid_config);
  CHECK_THAT(station.opened().message(), says("own address in cluster.listen"));

  // A name shows that it stands for loopback only once it is looked up.
  const auto host = net::advertised_host(net::resolve("0.0.0.0:0")->front(), {etcd.address});
  CHECK(host.code() == Code::invalid_config);
}

TEST_CASE("an address that cannot be bound is refused at once") {
  // A link-local address needs an interface, so no host can bind this one.
  const auto endpoint = net::resolve_listen("[fe80::1]:0");
  CHECK(endpoint.code() == Code::invalid_config);
  CHECK_THAT(endpoint.message(), says("[fe80::1]:0 (cluster.listen)"));
}

TEST_CASE("an election fails while etcd is silent") {
  Site site;
  const PlainPort etcd;
  site.settings.cluster.etcd = {{etcd.address}};
  site.settings.timeouts.peer = std::chrono::milliseconds(100);
  Station station(site.settings);
  REQUIRE(station.opened().ok());
  CHECK(station.elect().code() == Code::unreachable);
}

TEST_CASE("a cluster outlives the deletion of its folder") {
  const Site site;
  Station leader(site.settings);
  const std::string address = leader.lead();
  std::error_code raced;
  fs::remove_all(site.settings.cluster.folder.value_or(""), raced);

  SECTION("the leader notices first") {
    CHECK(leader.lead() == address);
    Station newcomer(site.settings);
    check_follows(newcomer, address);
    CHECK(newcomer.host() == leader.host());
  }
  SECTION("a new node comes first, with a new credential") {
    Station newcomer(site.settings);
    const std::string next = newcomer.lead();
    check_follows(leader, next);
    CHECK(newcomer.host() == leader.host());
  }
}

TEST_CASE("a start removes dead sockets and no live one, and a stop removes its own") {
  const Site site;
  const net::HostFolder folder(site.settings.cluster.folder);
  const std::string dead = net::socket_name(1, "pool");
  REQUIRE(net::listen_on(*folder.endpoint(dead)));
  const std::string live = net::socket_name(2, "pool");
  const auto listening = net::listen_on(*folder.endpoint(live));

  Station(site.settings).lead();
  CHECK_FALSE(fs::exists(folder.path_of(dead)));
  CHECK(fs::remove(folder.path_of(live)));
  CHECK(fs::remove(folder.path_of("credential.pem")));
  CHECK(fs::is_empty(folder.path_of("")));
}

TEST_CASE("a folder that another user could have put in place is refused") {
  Site site;
  const std::string volume = site.path("volume");
  const std::string inside = volume + "/kvactor-" + std::to_string(geteuid());
  REQUIRE(mkdir(volume.c_str(), 0700) == 0);
  const auto refused = [&](const std::string& folder, const std::string& why) {
    site.settings.cluster.folder = folder;
    const Station station(site.settings);
    CHECK(station.opened().code() == Code::invalid_config);
    CHECK_THAT(station.opened().message(), says(site.path("")) && says(why));
  };

  fs::create_symlink(volume, site.path("link"));
  refused(site.path("link"), "symbolic link");
  refused(site.path("link/"), "symbolic link");
  fs::permissions(volume, fs::perms::all);
  fs::create_symlink(site.path(""), inside);
  refused(volume, "symbolic link");
  fs::remove(inside);
  fs::create_directory(inside);
  if (chown(inside.c_str(), geteuid() + 1, getegid()) == 0) refused(volume, "another user");
}

TEST_CASE("nodes meet in a volume that others can write to, and keep their files private") {
  Site site;
  const fs::path volume = site.path("volume");
  const fs::path inside = volume / ("kvactor-" + std::to_string(geteuid()));
  fs::create_directory(volume);
  fs::permissions(volume, fs::perms::all);
  site.settings.cluster.folder = volume;
  const auto check_nodes_meet = [&] {
    Station leader(site.settings);
    Station follower(site.settings);
    check_follows(follower, leader.lead());
    CHECK((fs::status(inside).permissions() & fs::perms::all) == fs::perms::owner_all);
    CHECK(std::distance(fs::directory_iterator(volume), {}) == 1);
  };
  check_nodes_meet();

  // Kubernetes does this to every file of the volume, for a pod with an `fsGroup`.
  const fs::path credential = inside / "credential.pem";
  const auto exposed = net::read_small_file(AT_FDCWD, credential);
  fs::permissions(inside, fs::perms::group_all | fs::perms::set_gid, fs::perm_options::add);
  fs::permissions(credential, fs::perms::group_read | fs::perms::group_write,
                  fs::perm_options::add);
  check_nodes_meet();
  CHECK(net::read_small_file(AT_FDCWD, credential) != exposed);
  CHECK(fs::status(credential).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
}

}  // namespace
}  // namespace kvactor::test
