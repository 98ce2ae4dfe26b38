#include "backends/tls/credential.hpp"

#include <fstream>
#include <set>
#include <vector>

#include <fcntl.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "backends/file/small_files.hpp"
#include "backends/tls/openssl.hpp"
#include "backends/transport/host_folder.hpp"
#include "tests/runtime/links/station.hpp"

namespace kvactor::test {
namespace {

namespace fs = std::filesystem;
namespace net = backends::net;

template <class Write>
std::string pem_from(Write write) {
  const backends::Owned<BIO, BIO_free> bio(BIO_new(BIO_s_mem()));
  write(bio.get());
  char* text = nullptr;
  const long size_bytes = BIO_get_mem_data(bio.get(), &text);
  return {text, static_cast<std::size_t>(size_bytes)};
}

/// A key and its certificate, as an operator would issue them. A name that ends in "CA" is one.
class Identity {
 public:
  explicit Identity(const std::string& name, const Identity* signer = nullptr, long days = 1) {
    const Identity& issuer = signer != nullptr ? *signer : *this;
    X509* own = certificate_.get();
    X509_set_version(own, X509_VERSION_3);
    X509_NAME_add_entry_by_txt(X509_get_subject_name(own), "CN", MBSTRING_ASC,
                               reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0);
    X509_set_issuer_name(own, X509_get_subject_name(issuer.certificate_.get()));
    X509_gmtime_adj(X509_getm_notBefore(own), -2 * 86400);
    X509_gmtime_adj(X509_getm_notAfter(own), days * 86400);
    X509_set_pubkey(own, key_.get());
    const backends::Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
        name.ends_with("CA")
            ? X509V3_EXT_conf_nid(nullptr, nullptr, NID_basic_constraints, "critical,CA:TRUE")
            : X509V3_EXT_conf_nid(nullptr, nullptr, NID_ext_key_usage, "serverAuth"));
    X509_add_ext(own, extension.get(), -1);
    X509_sign(own, issuer.key_.get(), EVP_sha256());
  }

  [[nodiscard]] std::string key(const EVP_CIPHER* cipher = nullptr) const {
    std::string passphrase = "secret";
    return pem_from([&](BIO* bio) {
      PEM_write_bio_PrivateKey(bio, key_.get(), cipher, nullptr, 0, nullptr,
                               cipher != nullptr ? passphrase.data() : nullptr);
    });
  }
  [[nodiscard]] std::string certificate() const {
    return pem_from([&](BIO* bio) { PEM_write_bio_X509(bio, certificate_.get()); });
  }
  [[nodiscard]] std::string both() const { return key() + certificate(); }

 private:
  backends::Owned<EVP_PKEY, EVP_PKEY_free> key_{EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256")};
  backends::Owned<X509, X509_free> certificate_{X509_new()};
};

config::Settings with_credential(const Site& site, const std::string& pem) {
  std::ofstream(site.path("cluster.pem")) << pem;
  config::Settings settings = site.listening();
  settings.cluster.credential = site.path("cluster.pem");
  return settings;
}

Status meet(const std::string& leaders, const std::string& followers) {
  const Site site;
  Station leader(with_credential(site, leaders));
  Station follower(with_credential(site, followers));
  Status status = follower.connect(leader.lead());
  if (status) CHECK(follower.echoes("hello"));
  return status;
}

TEST_CASE("a new credential is private, works, and is never overwritten") {
  const Site site;
  const std::string path = site.path("new.pem");
  REQUIRE(net::write_new_credential(path).ok());
  CHECK(fs::status(path).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  const std::string pem = net::read_small_file(AT_FDCWD, path).value_or("");
  CHECK(meet(pem, pem).ok());

  CHECK_THAT(net::write_new_credential(path).message(), says(path + " exists"));
  CHECK(net::read_small_file(AT_FDCWD, path) == pem);
  CHECK(net::write_new_credential(site.path("no/folder.pem")).code() == Code::file_io_error);
}

TEST_CASE("whatever an operator's CA has signed is a member") {
  const Identity root("root CA");
  const Identity issuing("issuing CA", &root);
  const std::string direct = root.certificate() + Identity("a", &root).both();
  const std::string below = Identity("b", &issuing).both() + issuing.certificate();

  CHECK(meet(direct, Identity("c", &root).both() + root.certificate()).message().empty());
  CHECK(meet(direct, below + root.certificate()).message().empty());
  CHECK(meet(below + root.certificate(), direct).message().empty());
  CHECK(meet(below, below).message().empty());
  CHECK(meet(below, direct).code() == Code::bad_credential);
}

TEST_CASE("a wrong credential says which end refused") {
  const Identity ours("our CA");
  const Identity theirs("their CA");

  const Status we_refuse = meet(theirs.both() + ours.certificate(), ours.both());
  CHECK(we_refuse.code() == Code::bad_credential);
  CHECK_THAT(we_refuse.message(), says("127.0.0.1:") && says("this node does not accept"));

  const Status they_refuse = meet(theirs.both(), ours.both() + theirs.certificate());
  CHECK(they_refuse.code() == Code::bad_credential);
  CHECK_THAT(they_refuse.message(), says("does not accept this node's"));

  const Status impostor = meet(theirs.both(), Identity("x", &ours).both() + ours.certificate());
  CHECK(impostor.code() == Code::bad_credential);
}

TEST_CASE("a flawed credential file is refused, with its path and its flaw") {
  const Site site;
  const Identity ca("root CA");
  const Identity node("node", &ca);
  const auto refused = [&](const config::Settings& settings, const std::string& flaw) {
    const Station station(settings);
    CHECK(station.opened().code() == Code::invalid_config);
    CHECK_THAT(station.opened().message(), says(site.path("cluster.pem")) && says(flaw));
  };

  refused(with_credential(site, ""), "no private key");
  refused(with_credential(site, ca.certificate()), "no private key");
  refused(with_credential(site, ca.key()), "no certificate");
  refused(with_credential(site, node.key() + ca.certificate()), "matches none");
  refused(with_credential(site, node.both()), "the CA");
  refused(with_credential(site, Identity("old", &ca, -1).both() + ca.certificate()), "expired");
  refused(with_credential(site, ca.key(EVP_aes_128_cbc()) + ca.certificate()), "encrypted");
  refused(with_credential(site, node.both() + ca.certificate().substr(0, 200)), "damaged");
  const config::Settings missing = with_credential(site, "");
  fs::remove(site.path("cluster.pem"));
  refused(missing, "No such file");
}

TEST_CASE("the user's own credential is only for loopback") {
  Site site;
  auto& cluster = site.settings.cluster;
  SECTION("listen") {
    cluster.listen = "0.0.0.0:0";
  }
  SECTION("leader") {
    cluster.leader = "leader.invalid:1";
  }
  SECTION("etcd") {
    cluster.etcd = {"127.0.0.1:1", "etcd.invalid:1"};
  }
  CHECK_THAT(Station(site.settings).opened().message(), says("kvactor keygen"));
}

TEST_CASE("nodes that start at once agree on one credential") {
  const Site site;
  const net::HostFolder folder(site.path("folder"));
  std::vector<std::future<Result<std::string>>> starts;
  for (core::cluster::NodeId node = 1; node <= 8; ++node) {
    starts.push_back(std::async(std::launch::async, [&folder, node] {
      return folder.read_or_create("file", std::string(5000, static_cast<char>('0' + node)), node);
    }));
  }
  std::set<std::string> texts;
  for (auto& start : starts) texts.insert(*start.get());
  REQUIRE(texts.size() == 1);
  CHECK(texts.begin()->size() == 5000);
  CHECK(std::distance(fs::directory_iterator(site.path("folder")), {}) == 1);
  CHECK(fs::status(site.path("folder")).permissions() == fs::perms::owner_all);
}

}  // namespace
}  // namespace kvactor::test
