#include <cstdlib>
#include <future>

#include "backends/store/aws/signature.hpp"
#include "tests/backends/store/contract.hpp"
#include "tests/backends/store/fake_s3.hpp"
#include "tests/support/eventually.hpp"
#include "tests/support/process.hpp"

namespace kvactor::test {
namespace {

namespace s3 = backends::store::s3;
using End = Answer::End;

/// A server that has the object "a", and a bucket that signs its requests.
struct WithObject : FakeS3 {
  WithObject() {
    options.keys = {"ID", "hush-secret", "hush-token", "the test"};
    add_object("pre/kvactor-2/blocks/a", "0123456789");
  }
};

/// Makes a key and its own certificate for 127.0.0.1, in one file.
std::string make_server_pem(const app::ScratchFolder& folder, const std::string& name) {
  std::string path = folder.path() / name;
  const std::string command = fmt::format(
      "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={0} -addext "
      "subjectAltName=IP:127.0.0.1 -keyout '{1}' -out '{1}' 2>/dev/null",
      name, path);
  REQUIRE(std::system(command.c_str()) == 0);
  return path;
}

}  // namespace

TEST_CASE("signatures are those of the examples in S3's documentation") {
  namespace aws = backends::store::aws;
  const auto authorization = [](const aws::Unsigned& request) {
    const aws::Keys keys{"AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};
    const std::chrono::sys_days day = std::chrono::year(2013) / 5 / 24;
    return aws::signed_headers(request, keys, "us-east-1", day)->front();
  };
  const std::string host = "examplebucket.s3.amazonaws.com";
  CHECK_THAT(authorization({"GET", "/test.txt", "", {{"host", host}, {"range", "bytes=0-9"}}}),
             says("=f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41"));
  const std::string query = aws::query_of({{"prefix", "J"}, {"max-keys", "2"}});
  CHECK_THAT(authorization({"GET", "/", query, {{"host", host}}}),
             says("=34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"));
}

TEST_CASE_METHOD(FakeS3, "S3 keeps the contract, under any prefix and with either addressing") {
  options.keys = {"ID", "secret"};
  options.uses_virtual_addressing = GENERATE(false, true);
  options.url = *options.uses_virtual_addressing ? "s3://kv" : "s3://kv/a b+c=d&<é";
  options.endpoint = "http://s3.test" + server.url().substr(server.url().rfind(':'));
  check_contract(*open());
  const Asked first = server.requests().front();
  CHECK(first.path == (*options.uses_virtual_addressing ? "/" : "/kv"));
  // One for each thread, and one after the read of no bytes, which hangs up.
  CHECK(server.connections() <= 21);
}

// `./dev test store` runs this, with a server of its own in the AWS variables.
TEST_CASE("a real server keeps the contract", "[.real]") {
  auto variables = backends::store::aws::process_variables();
  REQUIRE(variables["AWS_ENDPOINT_URL"].starts_with("http://127.0.0.1:"));
  REQUIRE(variables["AWS_EC2_METADATA_DISABLED"] == "true");
  const auto open_with = [&](const std::string& url) {
    const auto bucket = s3::open_bucket({.url = url, .variables = variables});
    REQUIRE(bucket.ok());
    return *bucket;
  };
  // SeaweedFS makes each further contender wait for a second.
  check_contract(*open_with("s3://kvactor/a b+c=d&é"), 3);
  CHECK(open_with("s3://missing")->list(some_folder, ample).code() == Code::invalid_config);
  variables["AWS_SECRET_ACCESS_KEY"] = "wrong";
  CHECK(open_with("s3://kvactor")->list(some_folder, ample).code() == Code::bad_credential);
}

TEST_CASE_METHOD(WithObject, "one thread's requests share one connection, which no child keeps") {
  const auto bucket = open();
  CHECK(server.connections() == 0);
  const std::size_t sockets = descriptors_of("socket:");
  for (int i = 0; i < 3; ++i) {
    CHECK(*get(*bucket, "a", 2, 3) == "234");
    CHECK(get(*bucket, "b", 2, 3).code() == Code::miss);
    CHECK(put(*bucket, "a", "x").code() == Code::already_stored);
  }
  CHECK(server.connections() == 1);
  // The child has only the server's end.
  CHECK(in_child([&] { return descriptors_of("socket:") == sockets + 1 ? 0 : 1; }) == 0);
}

TEST_CASE_METHOD(WithObject, "what may pass is tried again, for every kind of request") {
  const Answer fault = GENERATE(
      s3_error(500, "InternalError"), Answer{502, "<html>"}, s3_error(503, "SlowDown"), Answer{504},
      Answer{429}, s3_error(400, "RequestTimeout"), s3_error(400, "ThrottlingException"),
      s3_error(409, "ConditionalRequestConflict"), Answer{0, "", {}, End::cut_short},
      Answer{206, "xxxx", {"Content-Range: bytes 2-5/10"}, End::cut_short});
  CAPTURE(fault.status, fault.body);
  const auto bucket = open();
  script({fault, fault});
  CHECK(*get(*bucket, "a", 2, 4) == "2345");
  script({fault, fault});
  CHECK(put(*bucket, "b", "bytes").ok());
  CHECK(*get(*bucket, "b", 0, 5) == "bytes");
  script({fault, fault});
  CHECK(bucket->erase(some_folder, "a", ample).ok());
  script({fault, fault});
  CHECK(listing(*bucket) == SizesByName{{"b", 5}});
}

TEST_CASE_METHOD(WithObject, "retries end, and the failure names the last cause") {
  const auto bucket = open();
  script(std::deque(100, s3_error(503, "SlowDown", "Please reduce your request rate.")));
  const Status status = get(*bucket, "a", 0, 1);
  CHECK(status.code() == Code::unreachable);
  CHECK_THAT(status.message(), says("GET s3://kv/pre/kvactor-2/blocks/a at " + server.url()));
  CHECK_THAT(status.message(), says("503 SlowDown: Please reduce"));
  CHECK(server.requests().size() == 8);

  // The call has no time for the pause that the server asks for.
  script({Answer{429, "", {"Retry-After: 3600"}}});
  CHECK(get(*bucket, "a", 0, 1).code() == Code::unreachable);
  CHECK(server.requests().size() == 9);

  const LoopbackPort closed;
  options.endpoint = "http://" + closed.address();
  CHECK_THAT(get(*open(), "a", 0, 1).message(), says("Connection refused"));
}

TEST_CASE_METHOD(WithObject, "what cannot pass fails at once, and repeats no secret") {
  const auto [answer, code] = GENERATE(table<Answer, Code>({
      {s3_error(404, "NoSuchBucket"), Code::invalid_config},
      {s3_error(403, "AccessDenied"), Code::bad_credential},
      {s3_error(403, "SignatureDoesNotMatch", "hush-secret\n"), Code::bad_credential},
      {s3_error(400, "ExpiredToken", "The token hush-token is old."), Code::bad_credential},
      {s3_error(507, "XMinioStorageFull"), Code::no_space},
      {s3_error(403, "QuotaExceeded"), Code::no_space},
      {s3_error(501, "NotImplemented"), Code::invalid_config},
      {Answer{301, "", {"Location: http://127.0.0.1:1/"}}, Code::invalid_config},
      {Answer{307, "", {"Location: http://127.0.0.1:1/"}}, Code::unreachable},
      {Answer{404, "a gateway's page"}, Code::unreachable},
  }));
  CAPTURE(answer.body);
  script({answer});
  const Status status = get(*open(), "a", 0, 1);
  CHECK(status.code() == code);
  CHECK_THAT(status.message(), says(std::to_string(answer.status)) && !says("hush") && !says("\n"));
  CHECK(server.requests().size() == 1);
}

TEST_CASE_METHOD(WithObject, "a server that treats a range in its own way gives no wrong byte") {
  const auto ranged = [](const std::string& body, const std::string& range) {
    return Answer{206, body, {"Content-Range: " + range}};
  };
  const auto [answer, code] = GENERATE_COPY(table<Answer, Code>({
      {Answer{200, "0123456789"}, Code::ok},
      {Answer{200, "2345", {"Content-Range: bytes 2-5/10"}}, Code::ok},
      {ranged("1234567", "bytes 1-7/*"), Code::ok},
      {Answer{200, "0123"}, Code::checksum_mismatch},
      {ranged("23", "bytes 2-3/10"), Code::unreachable},
      {ranged("3456", "bytes 3-6/10"), Code::unreachable},
      {ranged("0123", "bytes 0-3/10"), Code::unreachable},
      {ranged("0123", "nonsense"), Code::unreachable},
      {Answer{206, "0123"}, Code::unreachable},
      {Answer{204}, Code::unreachable},
  }));
  CAPTURE(answer.status, answer.body);
  script(std::deque(8, answer));
  const auto read = get(*open(), "a", 2, 4);
  CHECK(read.code() == code);
  if (read) CHECK(*read == "2345");
}

TEST_CASE_METHOD(FakeS3, "a listing follows every page, and leaves foreign names out") {
  for (const char* name : {"", "A & B", "a", "b/1", "b/2", "b/3", "b/4", "c", "d", "e"}) {
    add_object(std::string("pre/kvactor-2/blocks/") + name, "x");
  }
  const auto bucket = open();
  CHECK(listing(*bucket) == SizesByName{{"a", 1}, {"c", 1}, {"d", 1}, {"e", 1}});
  CHECK(server.requests().size() == 5);

  const std::string begun = "<ListBucketResult><IsTruncated>true</IsTruncated>";
  const auto [body, cause] = GENERATE_COPY(table<std::string, std::string>({
      {begun, "not whole XML"},
      {s3_error(200, "InternalError").body, "not S3's"},
      {begun + "</ListBucketResult>", "ListObjectsV2"},
      {begun + "<NextContinuationToken>t</NextContinuationToken></ListBucketResult>", "not end"},
      {std::string(9_MiB, ' '), "longer than"},
  }));
  guard([answer = Answer{200, body}](const Asked&) { return answer; });
  CHECK_THAT(bucket->list(some_folder, ample).message(), says(cause));
}

TEST_CASE_METHOD(WithObject, "the bucket's region is learned, unless store.region names another") {
  const Answer elsewhere = GENERATE(
      Answer{301, s3_error(301, "PermanentRedirect").body, {"x-amz-bucket-region: eu-west-1"}},
      Answer{400,
             "<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region></Error>"});
  guard([=](const Asked& asked) -> std::optional<Answer> {
    if (asked.headers.at("authorization").find("/eu-west-1/s3/") != std::string::npos) return {};
    return elsewhere;
  });
  const auto bucket = open();
  CHECK(get(*bucket, "a", 0, 1).ok());
  CHECK(get(*bucket, "a", 0, 1).ok());
  CHECK(server.requests().size() == 3);

  options.region = "us-west-2";
  const Status status = get(*open(), "a", 0, 1);
  CHECK(status.code() == Code::invalid_config);
  CHECK_THAT(status.message(), says("in eu-west-1, and not in us-west-2"));
}

TEST_CASE_METHOD(WithObject, "a host with a wrong clock signs with the server's time") {
  guard([](const Asked& asked) -> std::optional<Answer> {
    if (asked.headers.at("x-amz-date").starts_with("20130524T12")) return {};
    Answer answer = s3_error(403, "RequestTimeTooSkewed");
    answer.headers = {"Date: Fri, 24 May 2013 12:10:00 GMT"};
    return answer;
  });
  const auto bucket = open();
  CHECK(get(*bucket, "a", 0, 1).ok());
  CHECK(get(*bucket, "a", 0, 1).ok());
  CHECK(server.requests().size() == 3);
}

TEST_CASE_METHOD(WithObject, "a server that stalls costs a retry, the timeout or a cancellation") {
  const Answer stall = GENERATE(Answer{0, "", {}, End::stalls},
                                Answer{206, "xxxx", {"Content-Range: bytes 2-5/10"}, End::stalls});
  script({stall});
  SECTION("a retry") {
    options.timing.shortest_stall = options.timing.longest_stall = std::chrono::milliseconds(300);
    CHECK(*get(*open(), "a", 2, 4) == "2345");
  }
  SECTION("the timeout") {
    CHECK(get(*open(), "a", 2, 4, {std::chrono::milliseconds(50)}).code() == Code::sdk_timeout);
  }
  SECTION("a cancellation") {
    std::atomic<bool> is_cancelled = false;
    const auto bucket = open();
    auto read = std::async([&] { return get(*bucket, "a", 2, 4, {ample.timeout, &is_cancelled}); });
    CHECK(eventually([&] { return !server.requests().empty(); }));
    // It holds up neither a fork nor another call.
    CHECK(in_child([] { return 0; }) == 0);
    CHECK(*get(*bucket, "a", 0, 1) == "0");
    is_cancelled = true;
    CHECK(read.get().code() == Code::cancelled);
  }
}

TEST_CASE("TLS trusts the CA bundle, or else only the system's authorities") {
  const app::ScratchFolder folder(std::filesystem::temp_directory_path());
  const std::string pem = make_server_pem(folder, "server");
  FakeS3 fake(pem);
  const auto outcome = [&] { return fake.open()->list(some_folder, ample).status(); };
  CHECK(outcome().code() == Code::bad_credential);

  fake.options.variables["AWS_CA_BUNDLE"] = make_server_pem(folder, "other");
  CHECK_THAT(outcome().message(), says("AWS_CA_BUNDLE does not accept its certificate"));
  fake.options.variables["AWS_CA_BUNDLE"] = pem;
  const std::string port = fake.server.url().substr(fake.server.url().rfind(':'));
  fake.options.endpoint = "https://other-name.test" + port;
  CHECK(outcome().code() == Code::bad_credential);
  CHECK(fake.server.requests().empty());

  fake.options.endpoint = fake.server.url();
  check_contract(*fake.open());

  const FakeS3 plain;
  fake.options.endpoint = "https" + plain.server.url().substr(4);
  CHECK_THAT(outcome().message(), says("plain HTTP"));
  fake.options.variables["AWS_CA_BUNDLE"] = fake.write("empty.pem", "");
  CHECK_THAT(s3::open_bucket(fake.options).message(), says("no certificate"));
}

}  // namespace kvactor::test
