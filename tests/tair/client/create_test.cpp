// The public types, the roles, and what `Create` accepts.

#include <type_traits>

#include "kv_cache_manager/client/include/manager_client.h"
#include "kv_cache_manager/client/include/rtp_llm_client.h"
#include "tests/cli/program.hpp"
#include "tests/support/catch.hpp"
#include "tests/tair/http_client.hpp"
#include "tests/tair/rig.hpp"

namespace kvactor::test {
namespace {

template <class Enum, class... Rest>
constexpr bool count_from(int value, Enum first, Rest... rest) {
  for (const Enum each : {first, rest...}) {
    if (static_cast<int>(each) != value++) return false;
  }
  return true;
}

static_assert(count_from(0, ER_OK, ER_INVALID_STUB, ER_INVALID_GRPCSTATUS, ER_INVALID_PARAMS,
                         ER_INVALID_ROLETYPE, ER_INVALID_CLIENT_CONFIG, ER_INVALID_STORAGE_CONFIG,
                         ER_INVALID_SDKWRAPPER_CONFIG, ER_INVALID_SDKBACKEND_CONFIG,
                         ER_CONNECT_FAIL, ER_THREADPOOL_ERROR, ER_SKIPINIT,
                         ER_METACLIENT_INIT_ERROR, ER_TRANSFERCLIENT_INIT_ERROR,
                         ER_MANAGERCLIENT_INIT_ERROR, ER_CLIENT_NOT_EXISTS,
                         ER_INIT_CHECK_BUFFER_ERROR));
static_assert(count_from(50, ER_SERVICE_NO_STATUS, ER_SERVICE_INTERNAL_ERROR,
                         ER_SERVICE_UNSUPPORTED, ER_SERVICE_INVALID_ARGUMENT,
                         ER_SERVICE_DUPLICATE_ENTITY, ER_SERVICE_INSTANCE_NOT_EXIST,
                         ER_SERVICE_NOT_LEADER));
static_assert(count_from(100, ER_SDK_TIMEOUT, ER_GETSDK_ERROR, ER_CREATESDK_ERROR, ER_SDKINIT_ERROR,
                         ER_SDKREAD_ERROR, ER_SDKWRITE_ERROR, ER_SDKALLOC_ERROR, ER_INVALID_ADDRESS,
                         ER_INVALID_LOCAL_BUFFERS, ER_UNSUPPORTED_MEMORY_TYPE,
                         ER_UNCONSISTENT_MEMORY_TYPE, ER_FILE_IO_ERROR, ER_CUDAMEMCPY_ERROR,
                         ER_EXTRACT_SLICES_ERROR, ER_CUDA_STREAM_CREATE_ERROR,
                         ER_CUDA_STREAM_SYNCHRONIZE_ERROR, ER_CUDA_STREAM_DESTROY_ERROR,
                         ER_CUDA_HOST_REGISTER_ERROR));
static_assert(count_from(0, QueryType::QT_UNSPECIFIED, QueryType::QT_BATCH_GET,
                         QueryType::QT_PREFIX_MATCH, QueryType::QT_REVERSE_ROLL_SW_MATCH));
static_assert(count_from(0, MemoryType::CPU, MemoryType::GPU));
static_assert(count_from(0, RoleType::UNKNOWN, RoleType::WORKER, RoleType::SCHEDULER,
                         RoleType::HYBRID));

template <class Enum, class Integer, bool is_scoped>
constexpr bool is_enum_of =
    std::is_same_v<std::underlying_type_t<Enum>, Integer>&& std::is_convertible_v<Enum, int> !=
    is_scoped;
static_assert(is_enum_of<ClientErrorCode, std::int32_t, false> && is_enum_of<QueryType, int, true>);
static_assert(is_enum_of<MemoryType, std::uint8_t, true> &&
              is_enum_of<RoleType, std::uint8_t, true>);
static_assert(std::is_same_v<BlockMask, std::variant<std::vector<bool>, std::size_t>>);

template <class... Client>
constexpr bool are_interfaces = ((std::is_abstract_v<Client> &&
                                  std::has_virtual_destructor_v<Client>)&&...);
static_assert(are_interfaces<MetaClient, TransferClient, ManagerClient, RTPLLMClient>);

/// What `Create` writes to stderr, as it returns null.
template <class Client>
std::string refusal_of(const Host& host, const std::string& config, InitParams params) {
  const std::string path = host.program.file("stderr", "");
  const int original = dup(STDERR_FILENO);
  const int file = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  dup2(file, STDERR_FILENO);
  const bool is_made = Client::Create(config, params) != nullptr;
  dup2(original, STDERR_FILENO);
  close(original);
  close(file);
  CHECK_FALSE(is_made);
  return contents_of(path);
}

TEST_CASE("the structs have Tair's defaults and order of members") {
  const Iov iov;
  CHECK((iov.type == MemoryType::GPU && iov.base == nullptr && iov.size == 0 && !iov.ignore));
  const RegistSpan no_span;
  CHECK((no_span.base == nullptr && no_span.size == 0));
  const InitParams params;
  CHECK((params.role_type == RoleType::UNKNOWN && params.regist_span == nullptr));
  CHECK(ForwardContext().sw_size == -1);

  // Designators compile only in the members' order.
  Iov moved{.type = MemoryType::CPU, .base = nullptr, .size = std::size_t{8}, .ignore = true};
  RegistSpan span{.base = nullptr, .size = std::size_t{8}};
  const LocationSpecUnit unit{.spec_name = "tp0", .uri = "a"};
  (void)Metas{.locations = {{unit}}, .metas = {"{}"}};
  (void)WriteLocation{.write_session_id = "id", .block_mask = Offset{1}, .locations = {{unit}}};
  (void)InitParams{.role_type = RoleType::WORKER,
                   .regist_span = &span,
                   .self_location_spec_name = "tp0",
                   .storage_configs = "[]"};
  (void)ForwardContext{.metas = {{"name", "value"}}, .sw_size = 2};

  const auto address = reinterpret_cast<std::uint64_t>(&unit);
  moved.set_base_as_uint64(address);
  span.set_base_as_uint64(address);
  CHECK((moved.base == &unit && moved.base_as_uint64() == address));
  CHECK((span.base == &unit && span.base_as_uint64() == address));
  CHECK(unit == LocationSpecUnit{"tp0", "a"});
  CHECK_FALSE(unit == LocationSpecUnit{"tp0", "b"});
  CHECK_FALSE(unit == LocationSpecUnit{"tp1", "a"});
}

TEST_CASE("roles have lower-case names, and overlap if they share a bit") {
  const Strings names{"unknown", "worker", "scheduler", "hybrid"};
  for (std::uint8_t left = 0; left < 4; ++left) {
    CHECK(RoleTypeToString(RoleType{left}) == names[left]);
    CHECK(RoleTypeFromString(names[left]) == RoleType{left});
    for (std::uint8_t right = 0; right < 4; ++right) {
      CHECK((RoleType{left} & RoleType{right}) == ((left & right) != 0));
    }
  }
  CHECK(RoleTypeFromString("WORKER") == RoleType::UNKNOWN);
}

TEST_CASE("a ManagerClient has the halves of its role, and a hybrid learns its storages") {
  const Rig rig(GENERATE(as<Way>(), Way::embedded, Way::node));
  const Setup setup = rig.setup();
  InitParams params{RoleType::HYBRID, nullptr, "tp0", "stale"};
  const auto hybrid = ManagerClient::Create(setup.json(), params);
  REQUIRE(hybrid);
  CHECK(params.storage_configs == rig.scheduler(setup)->GetStorageConfig());
  CHECK_THAT(params.storage_configs, says(R"("type":"kvactor")"));

  params.role_type = RoleType::WORKER;
  const auto worker = ManagerClient::Create(setup.with("address", "").json(), params);
  REQUIRE(worker);
  CHECK(worker->MatchLocation("", {}, {}, {}, {}, 0, {}).first == ER_CLIENT_NOT_EXISTS);
  CHECK(worker->StartWrite("", {}, {}, {}, 0).first == ER_CLIENT_NOT_EXISTS);
  CHECK(worker->FinishWrite("", "", {}, {}) == ER_CLIENT_NOT_EXISTS);
  CHECK(worker->MatchMeta("", {}, {}, {}, 0).first == ER_CLIENT_NOT_EXISTS);
  CHECK(worker->RemoveCache("", {}, {}, {}) == ER_CLIENT_NOT_EXISTS);

  params = {RoleType::SCHEDULER, nullptr, "", ""};
  const auto scheduler = ManagerClient::Create(setup.with("sdk_config", "").json(), params);
  REQUIRE(scheduler);
  CHECK(scheduler->LoadKvCaches({}, {}) == ER_CLIENT_NOT_EXISTS);
  CHECK(scheduler->SaveKvCaches({}, {}).first == ER_CLIENT_NOT_EXISTS);

  const WriteLocation write = scheduler->StartWrite("", {1}, {}, {}, ample_seconds).second;
  Strings saved{pattern(1)};
  Strings loaded{pattern(0)};
  CHECK(worker->SaveKvCaches(uris_of(write.locations), buffers_of(saved)).first == ER_OK);
  CHECK(scheduler->FinishWrite("", write.write_session_id, Offset{1}, {}) == ER_OK);
  const auto found = hybrid->MatchLocation("", QueryType::QT_PREFIX_MATCH, {1}, {}, {}, 0, {});
  CHECK(hybrid->LoadKvCaches(uris_of(found.second), buffers_of(loaded)) == ER_OK);
  CHECK(loaded == saved);
  CHECK(hybrid->RemoveCache("", {1}, {}, {}) == ER_OK);
  CHECK(scheduler->MatchMeta("", {1}, {}, {}, 0).second.locations == Locations(1));
}

TEST_CASE("an RTPLLMClient writes and matches by keys, with the window of its context") {
  const Rig rig(GENERATE(as<Way>(), Way::embedded, Way::node));
  InitParams params{RoleType::HYBRID, nullptr, "tp1", ""};
  const Setup setup = rig.setup().with("location_spec_groups", R"({"second":["tp1"]})");
  const auto client = RTPLLMClient::Create(setup.json(), params);
  REQUIRE(client);
  CHECK_FALSE(params.storage_configs.empty());
  const auto write =
      client->GetWriteLocation("", {1, 2}, {"second", "second"}, ample_seconds).second;
  CHECK(uris_of(write.locations, "tp0").empty());
  const UriStrVec uris = uris_of(write.locations, "tp1");
  Strings saved{pattern(1), pattern(2)};
  Strings loaded(2, pattern(0));
  CHECK(client->SaveKvCaches(uris, buffers_of(saved)) == std::pair(ER_OK, uris));
  CHECK(client->FinishWrite("", write.write_session_id, Offset{2}, write.locations) == ER_OK);
  CHECK(client->LoadKvCaches(uris, buffers_of(loaded)) == ER_OK);
  CHECK(loaded == saved);

  CHECK(client->Match("", QueryType::QT_PREFIX_MATCH, {1, 2, 3}, Offset{1}).second ==
        Locations{write.locations.at(1)});
  const QueryType window = QueryType::QT_REVERSE_ROLL_SW_MATCH;
  CHECK(uris_of(client->Match("", window, {1, 2, 3}, {}, {{{"a", "b"}}, 1}).second, "tp1") ==
        UriStrVec{"", uris.at(1), ""});
  CHECK(client->Match("", window, {1, 2, 3}, {}).first == ER_SERVICE_INVALID_ARGUMENT);
}

TEST_CASE("a bad configuration gives no client, and the log names the cause") {
  const Rig rig(Way::embedded);
  struct Row {
    std::string key;
    std::string value;
    /// Empty if it is the key.
    std::string cause{};
  };
  const std::string model = "model_deployment";
  for (const Row& row : std::vector<Row>{
           {"instance_group", ""},
           {"instance_group", R"("")"},
           {"instance_id", ""},
           {"instance_id", R"("")"},
           {"instance_id", "7"},
           {"block_size", ""},
           {"block_size", "0"},
           {"block_size", "2147483648"},
           {"block_size", "4.5"},
           {"block_size", R"("4")"},
           {"location_spec_infos", ""},
           {"location_spec_infos", "{}"},
           {"location_spec_infos", "[1024]"},
           {"location_spec_infos", R"({"tp0":0})"},
           {"location_spec_infos", R"({"tp0":-1})"},
           {"location_spec_groups", R"({"all":["tp0","tp9"]})", "tp9"},
           {"location_spec_groups", R"({"all":"tp0"})"},
           {"address", ""},
           {"address", "[]"},
           {"address", R"("embedded")"},
           {"address", R"(["127.0.0.1"])"},
           {"meta_channel_config", R"({"call_timeout":"long"})", "call_timeout"},
           {"meta_channel_config", R"({"retry_time":-1})", "retry_time"},
           {model, R"({"dtype":"bf16","tp_size":1})", "model_name"},
           {model, R"({"model_name":"toy","tp_size":1})", "dtype"},
           {model, R"({"model_name":"toy","dtype":"bf16"})", "tp_size"},
           {model, R"({"model_name":"toy","dtype":"bf16","tp_size":1,"use_mla":1})", "use_mla"},
           {"sdk_config", ""},
           {"sdk_config", "[]"},
           {"sdk_config", R"({"thread_num":"many"})", "thread_num"},
           {"sdk_config", R"({"timeout_config":{"put_timeout_ms":0}})", "put_timeout_ms"},
           {"sdk_config", R"({"timeout_config":{"get_timeout_ms":-1}})", "get_timeout_ms"},
       }) {
    CAPTURE(row.key, row.value);
    CHECK_THAT(refusal_of<ManagerClient>(rig, rig.setup().with(row.key, row.value).json(),
                                         {RoleType::HYBRID, nullptr, "tp0", ""}),
               says(row.cause.empty() ? row.key : row.cause));
  }
  for (const std::string& text : Strings{"", "{", "[]", "null", "\xff", std::string(100'000, '['),
                                         rig.setup().json() + "x"}) {
    INFO(text.substr(0, 20));
    CHECK_THAT(refusal_of<RTPLLMClient>(rig, text, {RoleType::HYBRID, nullptr, "tp0", ""}),
               says("config"));
  }
}

TEST_CASE("bad parameters give no client, and the log names the cause") {
  const Rig rig(Way::embedded);
  const std::string config = rig.setup().json();
  const std::string files = file_storage_at(rig.root());
  const auto as = [&](RoleType role) { return InitParams{role, nullptr, "tp0", files}; };
  CHECK_THAT(refusal_of<MetaClient>(rig, config, as(RoleType::WORKER)), says("role"));
  CHECK_THAT(refusal_of<TransferClient>(rig, config, as(RoleType::SCHEDULER)), says("role"));
  CHECK_THAT(refusal_of<ManagerClient>(rig, config, as(RoleType::UNKNOWN)), says("role"));
  CHECK_THAT(refusal_of<RTPLLMClient>(rig, config, as(RoleType::UNKNOWN)), says("role"));

  const auto refusal = [&](RegistSpan* span, const std::string& spec, const std::string& storages) {
    return refusal_of<TransferClient>(rig, config, {RoleType::WORKER, span, spec, storages});
  };
  for (const char* spec : {"", "tp9"}) {
    CHECK_THAT(refusal(nullptr, spec, files), says("self_location_spec_name"));
  }
  for (const char* storages : {"", "[]", "[", "{}", "[1]", R"([{"type":"file"}])"}) {
    CHECK_THAT(refusal(nullptr, "tp0", storages), says("storage_configs"));
  }
  for (const std::string& type : Strings{"hf3fs", "vcns_hf3fs", "mooncake", "pace", "tape"}) {
    const std::string other = R"(,{"global_unique_name":"other","type":)" + json_string(type) + "}";
    CHECK_THAT(refusal(nullptr, "tp0", std::string(files).insert(files.size() - 1, other)),
               says(type));
  }
  std::string memory = pattern(0);
  for (RegistSpan span : {RegistSpan{nullptr, 8}, RegistSpan{memory.data(), SIZE_MAX}}) {
    CHECK_THAT(refusal(&span, "tp0", files), says("regist_span"));
  }
  for (RegistSpan span : {RegistSpan(), RegistSpan{memory.data(), memory.size()}}) {
    CHECK(TransferClient::Create(config, {RoleType::HYBRID, &span, "tp0", files}));
  }
}

TEST_CASE("a manager that refuses, or is not there, gives no client, and the log says so") {
  const Rig rig(Way::embedded);
  const InitParams params{RoleType::SCHEDULER, nullptr, "", ""};
  const Setup setup = rig.setup();
  REQUIRE(rig.scheduler(setup));
  CHECK_THAT(refusal_of<MetaClient>(rig, setup.with("block_size", "8").json(), params),
             says("registered"));
  const LoopbackPort nobody;
  const Variable folder("KVACTOR_CLUSTER_FOLDER", rig.program.folder() / "meet");
  const Setup far = setup.with("address", "[" + json_string(nobody.address()) + "]")
                        .with("meta_channel_config", R"({"connection_timeout":100})");
  CHECK_THAT(refusal_of<MetaClient>(rig, far.json(), params), says(nobody.address()));
}

TEST_CASE("unknown keys and bad backend entries are ignored") {
  const Rig rig(Way::embedded);
  const Engine engine(
      rig, rig.setup()
               .with("novel", R"({"a":[1,null,2.5]})")
               .with("model_deployment", R"({"model_name":"m","dtype":"d","tp_size":1,"novel":1})")
               .with("sdk_config", R"({"novel":1,"thread_num":1,"queue_size":1,
                   "timeout_config":{"novel":1,"put_timeout_ms":60000,"get_timeout_ms":60000},
                   "sdk_backend_configs":[{"type":"tape"},{},{"type":"file","sdk_log_level":"x"}]})"));
  engine.put({1, 2}, {pattern(1), pattern(2)});
  CHECK(engine.get({1, 2}) == Strings{pattern(1), pattern(2)});
  CHECK(new_worker(rig.setup().with("sdk_config", "{}"),
                   file_storage_at(rig.root()).insert(2, R"("novel":[],)")));
}

}  // namespace
}  // namespace kvactor::test
