#include "runtime/links/record_devices.hpp"

#include "tests/runtime/links/station.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/process.hpp"

namespace kvactor::test {

TEST_CASE("a folder that is both the cluster's and a disk's keeps their records apart") {
  Site site;
  site.settings.cluster.folder = site.path("both");
  site.settings.disk.paths = {site.path("both")};
  const auto devices = detail::open_records(site.settings, 1);
  REQUIRE(devices->cluster->write("1.disks", "the cluster's").ok());
  REQUIRE(devices->disks.at(0).records->write("1.disks", "the disk's").ok());
  CHECK(*devices->cluster->read("1.disks") == "the cluster's");
}

// The sanitizers need descriptors of their own.
#ifndef __SANITIZE_ADDRESS__

TEST_CASE("a lack of descriptors does not move the records out of their lasting folder") {
  CHECK(in_child([] {
          allow_descriptors(0);
          config::Settings settings;
          settings.cluster.name = "lacking";
          const auto devices = detail::open_records(settings, 1);
          const std::string message = devices->cluster->read("1.disks").message();
          return message.find("/var/tmp/") != std::string::npos ? 0 : 1;
        }) == 0);
}

#endif

}  // namespace kvactor::test
