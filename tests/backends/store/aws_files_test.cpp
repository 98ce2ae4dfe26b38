#include "backends/store/aws/files.hpp"
#include "tests/backends/store/fake_s3.hpp"
#include "tests/support/catch.hpp"

namespace kvactor::test {
namespace {

/// Where requests would go. None is sent.
std::string place_of(const backends::store::s3::Options& options) {
  const auto settings = backends::store::s3::resolve(options);
  if (!settings) return settings.message();
  const core::store::HttpUrl url = settings->bucket_url(settings->region);
  return url.origin() + url.path;
}

}  // namespace

TEST_CASE("the shared files are read as people save them") {
  using backends::store::aws::Sections;
  const std::string text =
      GENERATE("[profile a]\nkey = x/y+z=\n",
               "\xEF\xBB\xBF[profile a]\r\nkey=x/y+z=", "[profile a]\rkey=x/y+z=\r",
               "# title\n\n  [ profile\ta ] ; mine\n; old\n\tKEY\t=\tx/y+z=  # new\n",
               "[profile \"a\"]\nkey: 'x/y+z='\nunset =\n",
               "[profile a]\nkey = old\n[profile a]\nkey = \"x/y+z=\"",
               "[profile a]\nkey\xC2\xA0=\xC2\xA0x/y+z=\n");
  CAPTURE(text);
  CHECK(*backends::store::aws::parse_shared_file(text) ==
        Sections{{"profile a", {{"key", "x/y+z="}}}});
  CHECK(*backends::store::aws::parse_shared_file("[a]\ns3 =\n  region = x\nregion = y#z") ==
        Sections{{"a", {{"s3.region", "x"}, {"region", "y#z"}}}});
}

TEST_CASE("a malformed shared file is refused without being quoted") {
  const auto [text, cause] = GENERATE(table<std::string, std::string>({
      {"aws_secret_access_key = hush", "line 1 comes before"},
      {"[default]\r\n\r\nhush", "line 3 is neither"},
      {std::string("[\0h\0u\0s\0h\0", 10), "UTF-16"},
  }));
  CHECK_THAT(backends::store::aws::parse_shared_file(text).message(), says(cause) && !says("hush"));
}

TEST_CASE_METHOD(FakeS3, "the server and the region come from the most specific setting") {
  options.endpoint.reset();
  auto& variables = options.variables;
  variables.erase("AWS_ENDPOINT_URL");
  CHECK(place_of(options) == "https://kv.s3.us-east-1.amazonaws.com");
  write(".aws/config", "[default]\nregion = cn-north-1\n");
  CHECK(place_of(options) == "https://kv.s3.cn-north-1.amazonaws.com.cn");
  variables["AWS_DEFAULT_REGION"] = "eu-west-1";
  options.url = "s3://k.v";
  CHECK(place_of(options) == "https://s3.eu-west-1.amazonaws.com/k.v");
  variables["AWS_REGION"] = "eu west";
  CHECK_THAT(place_of(options), says("AWS_REGION is not"));
  options.region = "eu-west-2";
  CHECK(place_of(options) == "https://s3.eu-west-2.amazonaws.com/k.v");

  options.url = "s3://kv";
  variables["AWS_PROFILE"] = "work";
  CHECK_THAT(place_of(options), says("no [profile work]"));
  const std::string profile = "[profile work]\nendpoint_url = http://a.test\nservices = mine\n";
  write(".aws/config", profile + "s3 =\n  addressing_style = virtual\n");
  CHECK(place_of(options) == "http://kv.a.test");
  write(".aws/config", profile + "[services mine]\ns3 =\n  endpoint_url = http://b.test:80/\n");
  CHECK(place_of(options) == "http://b.test/kv");
  variables["AWS_ENDPOINT_URL"] = "c.test:9000";
  CHECK(place_of(options) == "https://c.test:9000/kv");
  variables["AWS_ENDPOINT_URL_S3"] = "http://me:hush@d.test";
  CHECK_THAT(place_of(options), says("AWS_ENDPOINT_URL_S3") && !says("hush"));
  options.endpoint = "http://[::1]:9000";
  CHECK(place_of(options) == "http://[::1]:9000/kv");
}

}  // namespace kvactor::test
