#include <ctime>

#include <fmt/chrono.h>

#include "tests/backends/store/contract.hpp"
#include "tests/backends/store/fake_s3.hpp"

namespace kvactor::test {
namespace {

std::string profile_with(const std::string& id, const std::string& name = "default") {
  return fmt::format("[{}]\naws_access_key_id = {}\naws_secret_access_key = hush\n", name, id);
}

/// STS, a container's agent and the metadata service in one. Each set of keys has the next id.
class FakeKeyService {
 public:
  std::atomic<int> lifetime_seconds = 3600;
  /// Any but 200 is the answer to every request.
  std::atomic<int> status = 200;
  std::atomic<int> issued = 0;
  LoopbackServer server{[this](const Asked& asked) { return answer(asked); }};

  /// Makes the options name this service in one of the three ways.
  void stand_in_for(const std::string& kind, FakeS3& s3) const {
    auto& variables = s3.options.variables;
    if (kind == "STS") {
      variables["AWS_WEB_IDENTITY_TOKEN_FILE"] = s3.write("token", "hush-1\n");
      variables["AWS_ROLE_ARN"] = "arn:aws:iam::1:role/kv";
      variables["AWS_ENDPOINT_URL_STS"] = server.url();
    } else if (kind == "container") {
      variables["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"] = s3.write("token", "hush-1\n");
      variables["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = server.url() + "/v1/credentials?id=1";
    } else {
      variables["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = server.url();
      variables.erase("AWS_EC2_METADATA_DISABLED");
    }
  }

 private:
  Answer answer(Asked asked) {
    if (status != 200) {
      return {status,
              "<ErrorResponse><Error><Code>InvalidIdentityToken</Code><Message>hush-1 is bad"
              "</Message></Error></ErrorResponse>"};
    }
    const std::string roles = "/latest/meta-data/iam/security-credentials/";
    if (asked.method == "PUT" && asked.path == "/latest/api/token") {
      return {asked.headers.contains("x-aws-ec2-metadata-token-ttl-seconds") ? 200 : 400, "proof"};
    }
    if (asked.path.starts_with(roles) && asked.headers["x-aws-ec2-metadata-token"] != "proof") {
      return {401};
    }
    if (asked.path == roles) return {200, "kv-role\n"};
    const std::string expiry =
        fmt::format("{:%FT%T}Z", fmt::gmtime(std::time(nullptr) + lifetime_seconds));
    if (asked.method == "POST") {
      return {200,
              fmt::format("<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult>"
                          "<Credentials><AccessKeyId>ID{0}</AccessKeyId><SecretAccessKey>hush"
                          "</SecretAccessKey><SessionToken>T{0}</SessionToken><Expiration>{1}"
                          "</Expiration></Credentials></AssumeRoleWithWebIdentityResult>"
                          "</AssumeRoleWithWebIdentityResponse>",
                          ++issued, expiry)};
    }
    if (asked.path != roles + "kv-role" && asked.path != "/v1/credentials") return {404};
    return {200, fmt::format(R"({{"AccessKeyId": "ID{0}", "SecretAccessKey": "hush", )"
                             R"("Token": "T{0}", "Expiration": "{1}"}})",
                             ++issued, expiry)};
  }
};

struct WithKeys : FakeS3 {
  /// The id that a new request is signed with, or why it has failed.
  std::string signer(core::store::Bucket& bucket) {
    const Status status = bucket.list(some_folder, ample);
    return status ? last_id() : status.message();
  }

  FakeKeyService service;
};

}  // namespace

TEST_CASE_METHOD(WithKeys, "keys come from the first source that is set") {
  CHECK(signer(*open()).empty());
  service.stand_in_for("instance", *this);
  CHECK(signer(*open()) == "ID1");
  service.stand_in_for("container", *this);
  CHECK(signer(*open()) == "ID2");
  CHECK(service.server.requests().back().path == "/v1/credentials");
  write(".aws/config", profile_with("CONFIG"));
  CHECK(signer(*open()) == "CONFIG");
  write(".aws/credentials", profile_with("FILE") + profile_with("WORK", "work"));
  CHECK(signer(*open()) == "FILE");
  options.variables["AWS_PROFILE"] = "work";
  CHECK(signer(*open()) == "WORK");
  service.stand_in_for("STS", *this);
  CHECK(signer(*open()) == "ID3");
  options.variables["AWS_ACCESS_KEY_ID"] = "VARIABLE";
  options.variables["AWS_SECRET_ACCESS_KEY"] = "hush";
  CHECK(signer(*open()) == "VARIABLE");
  options.keys = {"OBJ", "hush"};
  CHECK(signer(*open()) == "OBJ");
}

TEST_CASE_METHOD(WithKeys, "the credentials file is read again, also if it appears late") {
  const auto bucket = open();
  accept_only("FIRST", "AccessDenied");
  CHECK_THAT(signer(*bucket), says("no keys were found"));
  write(".aws/credentials", profile_with("FIRST"));
  CHECK(signer(*bucket) == "FIRST");
  // Its writer is half done.
  write(".aws/credentials", GENERATE("", "[defa", "[default]\naws_access_key_id = SEC"));
  CHECK(signer(*bucket) == "FIRST");
  accept_only("SECOND");
  write(".aws/credentials", profile_with("SECOND"));
  CHECK(signer(*bucket) == "SECOND");
}

TEST_CASE_METHOD(WithKeys, "temporary keys are kept, and replaced before they expire") {
  service.stand_in_for(GENERATE("STS", "container", "instance"), *this);
  const auto bucket = open();
  CHECK(service.server.requests().empty());
  const auto codes = on_threads(20, [&](std::size_t) { return bucket->list("a", ample); });
  CHECK(std::ranges::count(codes, Code::ok) == 20);
  CHECK(service.issued == 1);
  CHECK(server.requests().back().headers.at("x-amz-security-token") == "T1");

  // The server refuses them early.
  accept_only("ID2");
  CHECK(signer(*bucket) == "ID2");
  guard(nullptr);

  service.lifetime_seconds = 240;
  const auto near_expiry = open();
  CHECK(signer(*near_expiry) == "ID3");
  service.status = 500;
  CHECK(signer(*near_expiry) == "ID3");
  service.status = 200;
  service.lifetime_seconds = 3600;
  CHECK(signer(*near_expiry) == "ID4");
  CHECK(signer(*near_expiry) == "ID4");
}

TEST_CASE_METHOD(WithKeys, "a token's file is read for each request of keys") {
  const std::string kind = GENERATE("STS", "container");
  service.stand_in_for(kind, *this);
  service.lifetime_seconds = 1;
  const auto bucket = open();
  CHECK(signer(*bucket) == "ID1");
  write("token", "hush+2");
  CHECK(signer(*bucket) == "ID2");
  const Asked asked = service.server.requests().back();
  if (kind == "container") {
    CHECK(asked.headers.at("authorization") == "hush+2");
  } else {
    CHECK(asked.body ==
          "Action=AssumeRoleWithWebIdentity&RoleArn=arn%3Aaws%3Aiam%3A%3A1%3Arole%2Fkv&"
          "RoleSessionName=kvactor&Version=2011-06-15&WebIdentityToken=hush%2B2");
  }
}

TEST_CASE_METHOD(WithKeys, "a service that gives no keys is named, and S3 is not asked") {
  const std::string kind = GENERATE("STS", "container", "instance");
  service.stand_in_for(kind, *this);
  service.status = GENERATE(403, 503);
  const Status status = open()->list(some_folder, ample);
  CHECK(status.code() == (service.status == 403 ? Code::bad_credential : Code::unreachable));
  CHECK_THAT(status.message(), says(kind) && says(service.server.url()) && !says("hush"));
  CHECK(server.requests().empty());
}

TEST_CASE_METHOD(WithKeys, "a service is not asked for each request that is refused") {
  service.stand_in_for("container", *this);
  options.timing.key_recheck = std::chrono::minutes(1);
  accept_only("OTHER", "AccessDenied");
  const auto bucket = open();
  for (int i = 0; i < 3; ++i) CHECK_THAT(signer(*bucket), says("from the container's agent"));
  CHECK(service.issued == 1);
}

TEST_CASE_METHOD(WithKeys, "beside another server, the metadata service is used only on request") {
  // This only chooses a service, and asks none.
  const auto is_chosen = [](backends::store::aws::Variables variables, bool has_own_server) {
    namespace aws = backends::store::aws;
    const auto environment = aws::Environment::read(std::move(variables));
    return *aws::instance_service(*environment, has_own_server) != nullptr;
  };
  const std::pair endpoint{"AWS_EC2_METADATA_SERVICE_ENDPOINT", service.server.url()};
  CHECK(is_chosen({}, false));
  CHECK_FALSE(is_chosen({}, true));
  CHECK(is_chosen({endpoint}, true));
  CHECK(is_chosen({{"AWS_EC2_METADATA_DISABLED", "false"}}, true));
  CHECK_FALSE(is_chosen({endpoint, {"AWS_EC2_METADATA_DISABLED", "TRUE"}}, false));
}

TEST_CASE_METHOD(WithKeys, "settings of keys that cannot work are refused at the start") {
  using Variables = backends::store::aws::Variables;
  const auto [variables, config, cause] = GENERATE(table<Variables, std::string, std::string>({
      {Variables{{"AWS_SECRET_ACCESS_KEY", "hush"}}, "", "access key id is missing"},
      {Variables{{"AWS_ACCESS_KEY_ID", "hush\r\nX: y"}, {"AWS_SECRET_ACCESS_KEY", "hush"}}, "",
       "not printable"},
      {Variables{{"AWS_WEB_IDENTITY_TOKEN_FILE", "token"}}, "", "AWS_ROLE_ARN"},
      {Variables{{"AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://agent.test/hush"}}, "", "https"},
      {Variables{}, profile_with("ID") + "role_arn = arn", "role_arn of the profile default"},
      {Variables{}, "[default]\ncredential_process = /bin/hush", "credential_process"},
      {Variables{}, "hush", ".aws/config: line 1"},
  }));
  options.variables.insert(variables.begin(), variables.end());
  write(".aws/config", config);
  const Status status = backends::store::s3::open_bucket(options);
  CHECK(status.code() == Code::invalid_config);
  CHECK_THAT(status.message(), says(cause) && !says("hush"));
}

}  // namespace kvactor::test
