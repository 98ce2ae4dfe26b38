// Tair's URIs and the names in them. An input is up to three lines.

#include "tair/model/locator.hpp"
#include "tair/model/uri.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace kvactor::fuzz {
namespace {

using namespace tair;

bool lies_in(std::string_view piece, std::string_view text) {
  return piece.empty() || (text.begin() <= piece.begin() && piece.end() <= text.end());
}

void check_uri(std::string_view text) {
  const std::optional<Uri> uri = Uri::parse(text);
  FUZZ_CHECK(uri.has_value() == (text.find("://") != std::string_view::npos));
  if (!uri) return;
  FUZZ_CHECK(lies_in(uri->host, text) && lies_in(uri->path, text) && lies_in(uri->query, text));
  FUZZ_CHECK(uri->host.find_first_of("/?@:") == std::string_view::npos);
  FUZZ_CHECK(uri->path.empty() || uri->path.starts_with('/'));

  const std::string plain =
      "x://" + std::string(uri->host) + std::string(uri->path) + "?" + std::string(uri->query);
  const std::optional<Uri> again = Uri::parse(plain);
  FUZZ_CHECK(again && again->host == uri->host && again->path == uri->path &&
             again->query == uri->query);

  for (const std::string name : {"size", "epoch", "write", "blkid"}) {
    const auto number = uri->number(name, 0);
    const bool is_given = number && number == uri->number(name, 1);
    FUZZ_CHECK(!is_given || (uri->query.find(name + "=") != std::string_view::npos &&
                             uri->query.find(std::to_string(*number)) != std::string_view::npos));
  }
  if (const auto path = CachePath::parse(uri->path)) {
    FUZZ_CHECK(lies_in(path->part, uri->path) && path->part.find('/') == std::string_view::npos);
  }
}

void check_names(std::string_view name, std::string_view other) {
  if (const auto key = from_hex(name)) {
    FUZZ_CHECK(name.find_first_not_of("0123456789abcdefABCDEF") == std::string_view::npos);
    FUZZ_CHECK(from_hex(to_hex(*key)) == key);
  }
  if (const auto file = parse_file_name(name)) {
    FUZZ_CHECK(file_name(file->first, file->second) == name);
  }
  constexpr std::size_t longest_file_name = 255;
  const std::string escaped = path_name(name);
  FUZZ_CHECK(escaped.size() <= longest_file_name && escaped.empty() == name.empty());
  FUZZ_CHECK(!escaped.starts_with('.'));
  FUZZ_CHECK(escaped.find_first_of(std::string_view("/?&#\0", 5)) == std::string::npos);
  FUZZ_CHECK((escaped == path_name(other)) == (name == other));
  FUZZ_CHECK(escaped == name || path_name(escaped) != escaped);
}

/// Whatever the names, a URI that a manager hands out says which block it is of.
void check_locations(std::string_view instance_id, std::string_view spec_name, Input numbers) {
  const auto key = numbers.take<Key>();
  const auto epoch = numbers.take<std::uint64_t>();
  const KeyStatus key_status{.variant = numbers.take<std::uint32_t>()};

  pb::Registration registration;
  registration.set_instance_group("group");
  registration.set_instance_id(std::string(instance_id));
  registration.mutable_deployment()->set_model_name("model");
  registration.mutable_deployment()->set_dtype("bf16");
  registration.add_specs()->set_name(std::string(spec_name));
  registration.mutable_specs(0)->set_size_bytes(numbers.take<std::int64_t>());
  const auto made = Instance::from(std::move(registration));
  if (!accepted(made)) return;
  const Instance& instance = **made;
  const Instance::Spec& spec = instance.specs().front();

  const std::string in_cache = Locator(instance, "", epoch).locate(key, key_status).specs.at(0).uri;
  std::optional<Uri> uri = Uri::parse(in_cache);
  FUZZ_CHECK_WITH(uri && uri->host == cache_storage && uri->number("epoch", ~epoch) == epoch &&
                      uri->number("size", UINT64_MAX) == spec.size_bytes &&
                      uri->number("write", 0) == key_status.variant,
                  in_cache);
  const auto path = CachePath::parse(uri->path);
  FUZZ_CHECK(path && path->instance == instance.digest() && path->part == spec.part &&
             path->key == key);

  const std::string in_file =
      Locator(instance, "/root/", 0).locate(key, key_status).specs.at(0).uri;
  uri = Uri::parse(in_file);
  const std::string folder = "/root/" + instance.folder() + "/" + spec.part + "/";
  FUZZ_CHECK_WITH(uri && uri->host == file_storage && uri->path.starts_with(folder), in_file);
  FUZZ_CHECK(parse_file_name(uri->path.substr(folder.size())) ==
             std::pair(key, key_status.variant));
}

}  // namespace

std::vector<std::string> seeds() {
  return {
      "kvactor://kvactor/1f00000000000000a2/tp0/2a?epoch=3&size=4096&write=7\ntp0\n" +
          bytes_of(Key{1, 2}, std::uint64_t{3}, std::uint32_t{7}, std::int64_t{4096}),
      "file://user@files:80/root/chat/tp0/" + file_name({0, 42}, 1) + "?blkid=0&size=16\n../a b",
      file_name({5, 42}, 9) + "\nABCdef0123456789ab",
      std::string(160, 'n') + "1\n" + std::string(160, 'n') + "2",
  };
}

void run(std::string_view input) {
  Input lines(input);
  const std::string_view first = lines.take_until("\n");
  const std::string_view second = lines.take_until("\n");
  check_uri(first);
  check_names(first, second);
  check_names(second, first);
  check_locations(first, second, lines);
}

}  // namespace kvactor::fuzz
