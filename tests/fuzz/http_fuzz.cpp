// What arrives over HTTP. An input is a letter for its kind, and then the headers of a request, the
// body of one of Tair's methods, or a reply of etcd's.

#include <cstdlib>
#include <map>

#include <nlohmann/json.hpp>

#include "app/http/access.hpp"
#include "runtime/config/text.hpp"
#include "tair/model/masks.hpp"
#include "tair/serve/wire.hpp"
#include "tests/fuzz/etcd_reply.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace kvactor::fuzz {
namespace {

using namespace app::http;
using namespace tair;

constexpr const char* token = "sesame";

Access access_with(const char* variable) {
  setenv("KVACTOR_HTTP_TOKEN", variable, 1);
  return {"127.0.0.1:6382", true, {}};
}

bool lets_in(const Access& access, const Access::Headers& headers) {
  const std::optional<Response> refused = access.refuse(headers);
  FUZZ_CHECK(!refused || ((refused->status == 401 || refused->status == 403) &&
                          nlohmann::json::accept(refused->body)));
  return !refused;
}

/// A NAME:VALUE on each line. Hosts are only ever parsed as numbers, and never looked up.
void check_headers(Input lines) {
  static const Access open = access_with("");
  static const Access guarded = access_with(token);
  std::map<std::string_view, std::string_view> given;
  while (!lines.empty()) {
    // The server gets them as C strings.
    Input line(Input(lines.take_until("\n")).take_until({"\0", 1}));
    const std::string_view name = line.take_until(":");
    given.emplace(name, line.rest());
  }
  const Access::Headers headers = [&](const char* name) {
    return given.contains(name) ? std::optional(given.at(name)) : std::nullopt;
  };

  if (lets_in(guarded, headers)) {
    FUZZ_CHECK(!headers("Origin"));
    FUZZ_CHECK(config::trim(headers("Authorization").value_or("")).ends_with(token));
  }
  if (lets_in(open, headers)) {
    FUZZ_CHECK(!headers("Origin"));
    // Anything else could be a name that somebody owns.
    const std::string host = config::to_lower(headers("Host").value_or("localhost"));
    const std::string name = host.substr(0, host.find(':'));
    FUZZ_CHECK(name == "localhost" || name.starts_with('[') ||
               name.find_first_not_of("0123456789abcdefx.") == std::string::npos);
  }
}

/// What was read can be printed, and reads back the same.
template <class Request>
std::optional<Request> read(const std::string& body) {
  Request request;
  if (!from_json(body, request)) return std::nullopt;
  const std::string json = to_json(request);
  Request again;
  FUZZ_CHECK_WITH(from_json(json, again) && to_json(again) == json, json);
  return request;
}

void check_mask(const wire::BlockMask& given, std::size_t blocks) {
  const kv_cache_manager::BlockMask mask = from_wire(given);
  if (!tair::fits(mask, blocks)) return;
  FUZZ_CHECK(given.offset() >= 0 && from_wire(to_wire(mask)) == mask);
  kv_cache_manager::BlockMaskVector flags;
  for (std::size_t block = 0; block < blocks; ++block) flags.push_back(tair::is_set(mask, block));
  const kv_cache_manager::BlockMask shortest = tair::shortest_mask(flags);
  for (std::size_t block = 0; block < blocks; ++block) {
    FUZZ_CHECK(tair::is_set(shortest, block) == flags[block]);
  }
}

/// Whatever a registration says, the answers that quote it are JSON.
void check_registration(const wire::RegisterInstanceRequest& request) {
  const auto made = tair::Instance::from(from_wire(request));
  wire::GetInstanceInfoResponse response;
  response.mutable_header()->mutable_status()->set_message(made.message());
  if (!accepted(made)) return FUZZ_CHECK(nlohmann::json::accept(to_json(response)));

  const tair::Instance& instance = **made;
  const auto again = tair::Instance::from(instance.registration());
  FUZZ_CHECK(again.ok() && (*again)->digest() == instance.digest());
  FUZZ_CHECK(instance.cache_spec().parts.size() == instance.specs().size());

  const tair::Locator locator(instance, "", 1);
  std::vector<tair::BlockLocation> locations{locator.placeholder(), locator.locate({0, 1}, {})};
  for (const wire::SpecGroup& group : request.location_spec_groups()) {
    locations.push_back(locator.locate({0, 2}, {.group = instance.find_group(group.name())}));
  }
  *response.mutable_instance_info() = to_wire(instance.registration());
  const std::string json = with_locations(to_json(response), locations);
  FUZZ_CHECK_WITH(nlohmann::json::accept(json), json);
}

void check_body(char method, const std::string& body) {
  if (method == 'r') {
    if (const auto request = read<wire::RegisterInstanceRequest>(body))
      check_registration(*request);
  } else if (method == 'l') {
    const auto request = read<wire::GetCacheLocationRequest>(body);
    if (request) check_mask(request->block_mask(), request->block_keys().size());
  } else if (method == 'm') {
    const auto request = read<wire::BlocksRequest>(body);
    if (request) check_mask(request->block_mask(), request->block_keys().size());
  } else if (method == 'f') {
    const auto request = read<wire::FinishWriteCacheRequest>(body);
    if (request) check_mask(request->success_blocks(), 2);
  } else if (method == 'w') {
    read<wire::StartWriteCacheRequest>(body);
  } else if (method == 't') {
    read<wire::TrimCacheRequest>(body);
  } else if (method == 'i') {
    read<wire::GetInstanceInfoRequest>(body);
  }
}

}  // namespace

std::vector<std::string> seeds() {
  const std::string range = R"({"header":{},"kvs":[{"value":"YTox","lease":"7"}]})";
  return {
      "hHost:localhost:6382\nAuthorization:Bearer sesame\nContent-Type:application/json",
      "hHost:[::1]:6382\nSec-Fetch-Site:none",
      "hHost:127.0.0.2\nOrigin:null",
      R"(r{"instance_group":"g","instance_id":"i\u00e9","block_size":16,
          "location_spec_infos":[{"name":"tp0","size":"64"},{"name":"a\"/b","size":1e3}],
          "location_spec_groups":[{"name":"z","spec_names":["tp0"]},{"name":"a"}],
          "model_deployment":{"model_name":"m","dtype":"d","use_mla":true,"tp_size":2}})",
      R"(l{"query_type":"QT_PREFIX_MATCH","block_keys":[1,"-2"],"block_mask":{"offset":1}})",
      R"(m{"block_keys":[1,2],"block_mask":{"bool_masks":{"values":[false,true]}},"x":[{},null]})",
      R"(f{"write_session_id":"s","success_blocks":{"offset":2}})",
      R"(w{'token_ids':[1,2],"location_spec_group_names":["z"],"write_timeout_seconds":30})",
      R"(t{"strategy":1})",
      R"(i{"trace_id":"\ud83d\ude00","instanceId":"i"})",
      "b2" + range,
      R"(b3{"header":{},"responses":[{"response_range":)" + range + "}]}",
      R"(b3{"header":{},"succeeded":true})",
      R"(b4{"result":{"header":{},"TTL":"5"}})",
      R"(b0{"header":{},"succeeded":true})",
      R"(b1{"header":{},"ID":"7"})",
      R"(b1{"error":{"message":"no leader"}})",
      "e2later",
  };
}

void run(std::string_view input) {
  Input rest(input);
  const char kind = rest.take<char>();
  if (kind == 'h') return check_headers(rest);
  if (kind == 'e' || kind == 'b') return check_etcd_reply(rest.rest(), kind == 'b' ? 200 : 503);
  check_body(kind, std::string(rest.rest()));
}

}  // namespace kvactor::fuzz
