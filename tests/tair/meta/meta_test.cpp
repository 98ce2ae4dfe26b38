// The meta calls, which must answer alike by every way in.

#include <algorithm>
#include <limits>
#include <set>

#include "tests/support/catch.hpp"
#include "tests/tair/rig.hpp"

namespace kvactor::test {
namespace {

constexpr QueryType prefix = QueryType::QT_PREFIX_MATCH;
constexpr QueryType batch = QueryType::QT_BATCH_GET;
constexpr QueryType window = QueryType::QT_REVERSE_ROLL_SW_MATCH;
constexpr ClientErrorCode invalid = ER_SERVICE_INVALID_ARGUMENT;
constexpr ClientErrorCode internal = ER_SERVICE_INTERNAL_ERROR;

const Location placeholder{{"tp0", ""}, {"tp1", ""}};
const std::string two_groups = R"({"second":["tp1"],"whole":["tp0","tp1"]})";

/// An offset as its number, and flags as in "TFF".
std::string text_of(const BlockMask& mask) {
  if (const auto* offset = std::get_if<Offset>(&mask)) return std::to_string(*offset);
  std::string text;
  for (const bool flag : std::get<Flags>(mask)) text += flag ? 'T' : 'F';
  return text;
}

/// A letter for each key: S for serving, W for writing, and - for not found.
std::string letters_of(const Metas& metas) {
  std::string letters;
  for (const std::string& meta : metas.metas) {
    const auto is = [&](const std::string& status) {
      return meta.find(R"("status":"CLS_)" + status + '"') != std::string::npos;
    };
    letters += is("SERVING") ? "S" : is("WRITING") ? "W" : is("NOT_FOUND") ? "-" : meta;
  }
  return letters;
}

std::string states(MetaClient& meta, const Int64s& keys) {
  return letters_of(meta.MatchMeta("", keys, {}, {}, 0).second);
}

Strings spec_names(const Location& location) {
  Strings names;
  for (const LocationSpecUnit& unit : location) names.push_back(unit.spec_name);
  return names;
}

/// Makes schedulers, each of a new instance, and keeps them.
class Instances {
 public:
  explicit Instances(const Rig& rig) : rig_(rig) {}

  MetaClient& next(const std::string& key = "", const std::string& value = "") {
    made_.push_back(rig_.scheduler(rig_.setup().with(key, value)));
    REQUIRE(made_.back());
    return *made_.back();
  }

 private:
  const Rig& rig_;
  std::vector<std::unique_ptr<MetaClient>> made_;
};

#define BY_EVERY_WAY()                                                                  \
  const Way way = GENERATE(as<Way>(), Way::embedded, Way::node, Way::http, Way::files); \
  INFO(name_of(way));                                                                   \
  const Rig rig(way);                                                                   \
  Instances instances(rig)

TEST_CASE("each kind of query finds the very locations that were written") {
  BY_EVERY_WAY();
  struct Row {
    QueryType type;
    Int64s serving;
    Int64s keys;
    BlockMask mask;
    std::int32_t sw_size;
    /// 0 is a placeholder.
    Int64s found;
  };
  const Int64s five = keys_up_to(5);
  const std::vector<Row> rows{
      {prefix, {1, 2}, {1, 2, 3, 4}, Offset{0}, 0, {1, 2}},
      {prefix, {1, 2}, {1, 2, 3}, Offset{1}, 0, {2}},
      {prefix, {1, 2}, {1, 2, 3}, Flags{true, false, false, false}, 0, {2}},
      {prefix, {1, 2}, {1, 2, 3}, Flags{true}, 0, {2}},
      {prefix, {1, 2}, {1, 2, 3}, Offset{6}, 0, {}},
      {prefix, {1, 3}, {1, 2, 3}, Flags{false, true, false}, 0, {1, 3}},
      {prefix, {1, 3}, {1, 2, 3}, {}, 0, {1}},
      {prefix, {1, 2, 3}, {3, 1, 3}, {}, -1, {3, 1, 3}},
      {batch, {1, 2, 3}, {1, 2, 111, 4}, Offset{0}, 0, {1, 2, 0, 0}},
      {batch, {1, 3}, {1, 2, 3}, Offset{2}, 0, {1, 0, 3}},
      {window, five, keys_up_to(7), {}, 2, {0, 0, 0, 4, 5, 0, 0}},
      {window, five, {1, 2, 3, 10, 5, 6, 7}, {}, 2, {0, 2, 3, 0, 0, 0, 0}},
      {window, {}, keys_up_to(6), {}, 2, {0, 0, 0, 0, 0, 0}},
      {window, five, five, Offset{5}, 5, five},
      {window, {1, 3}, {1, 2, 3}, {}, 2, {0, 0, 0}},
  };
  for (const Row& row : rows) {
    CAPTURE(row.type, row.serving, row.keys, text_of(row.mask), row.sw_size);
    MetaClient& meta = instances.next();
    std::map<std::int64_t, Location> known{{0, placeholder}};
    for (const std::int64_t key : row.serving) known[key] = publish(meta, {key}).at(0);
    // Keys that are being written are misses, like 10 and 111, which nobody has named.
    start_write(meta, keys_up_to(6));
    Locations expected;
    for (const std::int64_t key : row.found) expected.push_back(known.at(key));

    const auto found = meta.MatchLocation("", row.type, row.keys, {}, row.mask, row.sw_size, {});
    CHECK(found.first == ER_OK);
    CHECK(uris_of(found.second) == uris_of(expected));
    CHECK(found.second == expected);
  }
}

TEST_CASE("specs come in the order of their names, and a filter keeps that order and every slot") {
  BY_EVERY_WAY();
  MetaClient& meta = instances.next("location_spec_infos", R"({"tp2":64,"tp10":32,"tp0":64})");
  const Location written = publish(meta, {1}).at(0);
  REQUIRE(spec_names(written) == Strings{"tp0", "tp10", "tp2"});
  const auto filtered = [&](const Strings& specs) {
    return meta.MatchLocation("", batch, {1, 2}, {}, {}, 0, specs).second;
  };
  CHECK(filtered({"tp2", "other", "tp0"}) ==
        Locations{{written[0], written[2]}, {{"tp0", ""}, {"tp2", ""}}});
  CHECK(filtered({"other"}) == Locations(2));
}

TEST_CASE("keys are any int64, private to their instance, and each spec of each has its own URI") {
  BY_EVERY_WAY();
  using Limits = std::numeric_limits<std::int64_t>;
  const Int64s keys{0, -1, Limits::min(), Limits::max(), Limits::max() - 1};
  std::set<std::string> uris;
  for (MetaClient* meta : {&instances.next(), &instances.next()}) {
    CHECK(states(*meta, keys) == "-----");
    const Locations written = publish(*meta, keys);
    CHECK(prefix_of(*meta, keys) == written);
    for (const Location& location : written) uris.insert({location.at(0).uri, location.at(1).uri});
  }
  CHECK(uris.size() == 20);
  for (const std::string& uri : uris) {
    CHECK(uri.starts_with(way == Way::files ? "file://" : "kvactor://"));
  }
}

TEST_CASE("tokens name whole blocks, each by all the tokens up to its end") {
  BY_EVERY_WAY();
  MetaClient& meta = instances.next("block_size", "2");
  const auto write = meta.StartWrite("", {}, {0, 4095, -1, 151643, 9}, {}, ample_seconds).second;
  REQUIRE(write.locations.size() == 2);
  finish_write(meta, write);
  const auto hits = [&](const Int64s& tokens, const BlockMask& mask = {}) {
    const auto found = meta.MatchLocation("", prefix, {}, tokens, mask, 0, {});
    CHECK(found.first == ER_OK);
    return found.second;
  };
  CHECK(hits({0, 4095, -1, 151643}) == write.locations);
  CHECK(hits({0, 4095, -1, 7}) == Locations{write.locations[0]});
  CHECK(hits({0, 4095, -1, 151643}, Offset{1}) == Locations{write.locations[1]});
  CHECK(hits({-1, 151643}).empty());
  // Tair's hash gives this the key of the first block.
  CHECK(hits({1, 0}).empty());

  INFO("keys win over tokens");
  CHECK(meta.MatchLocation("", prefix, {5}, {0, 4095}, {}, 0, {}).second.empty());

  INFO("less than a block is no keys");
  CHECK(hits({0}).empty());
  CHECK(meta.MatchLocation("", batch, {}, {0}, {}, 0, {}) == std::pair(ER_OK, Locations()));
  CHECK(meta.MatchLocation("", window, {}, {0}, {}, 1, {}).first == invalid);
  const auto nothing = meta.StartWrite("", {}, {0}, {}, ample_seconds);
  CHECK(nothing.first == ER_OK);
  CHECK(nothing.second.locations.empty());

  CHECK(meta.RemoveCache("", {}, {0, 4095}, {}) == ER_OK);
  CHECK(letters_of(meta.MatchMeta("", {}, {0, 4095, -1, 151643}, {}, 0).second) == "-S");
}

TEST_CASE("the first writer gets a key, and the mask is an offset if the known keys are a prefix") {
  BY_EVERY_WAY();
  MetaClient& meta = instances.next();
  struct Row {
    Int64s keys;
    std::string mask;
    std::size_t locations;
  };
  std::set<std::string> ids;
  for (const Row& row : std::vector<Row>{{{1, 2, 3, 4}, "0", 4},
                                         {{1, 2, 3, 4}, "4", 0},
                                         {keys_up_to(6), "4", 2},
                                         {{5, 55, 66, 6}, "TFFT", 2},
                                         {{7, 1}, "FT", 1}}) {
    CAPTURE(row.keys);
    const auto [code, write] = meta.StartWrite("", row.keys, {}, {}, 100'000'000);
    CHECK(code == ER_OK);
    CHECK(text_of(write.block_mask) == row.mask);
    CHECK(write.locations.size() == row.locations);
    const std::string& id = write.write_session_id;
    CHECK(id.size() == 32);
    CHECK(id.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789") == std::string::npos);
    CHECK(ids.insert(id).second);
  }
  CHECK(start_write(meta, {8, 8}).locations.size() == 1);
  for (const BlockMask& mask : {BlockMask(Offset{0}), BlockMask()}) {
    CHECK(meta.FinishWrite("", start_write(meta, {1}).write_session_id, mask, {}) == ER_OK);
  }
}

TEST_CASE("a finish publishes the new keys that its mask sets, frees the rest, and works once") {
  BY_EVERY_WAY();
  struct Row {
    BlockMask mask;
    ClientErrorCode code;
    std::string states;
  };
  for (const Row& row : std::vector<Row>{{Offset{3}, ER_OK, "SSSS"},
                                         {Offset{1}, ER_OK, "SS--"},
                                         {Offset{0}, ER_OK, "-S--"},
                                         {Flags{false, true, false}, ER_OK, "-SS-"},
                                         {Offset{4}, invalid, "-S--"},
                                         {Flags(4, true), invalid, "-S--"},
                                         {Flags(2, true), invalid, "-S--"},
                                         {Flags(), invalid, "-S--"}}) {
    CAPTURE(text_of(row.mask));
    MetaClient& meta = instances.next();
    publish(meta, {2});
    const std::string id = start_write(meta, {1, 2, 3, 4}).write_session_id;
    CHECK(states(meta, {1, 2, 3, 4}) == "WSWW");
    CHECK(meta.FinishWrite("", id, row.mask, {}) == row.code);
    CHECK(meta.FinishWrite("", id, Offset{3}, {}) == internal);
    CHECK(states(meta, {1, 2, 3, 4}) == row.states);
    CHECK(std::ssize(start_write(meta, {1, 2, 3, 4}).locations) ==
          std::ranges::count(row.states, '-'));
  }

  MetaClient& meta = instances.next();
  const WriteLocation write = start_write(meta, {1});
  CHECK(meta.FinishWrite("", write.write_session_id, Offset{1}, {{{"tp0", "file://x/y"}}}) ==
        ER_OK);
  CHECK(prefix_of(meta, {1}) == write.locations);
}

TEST_CASE("a block that is written for a group has only that group's specs") {
  BY_EVERY_WAY();
  MetaClient& meta = instances.next("location_spec_groups", two_groups);
  const WriteLocation write = start_write(meta, {1, 2}, {"second", "whole"});
  CHECK(spec_names(write.locations.at(0)) == Strings{"tp1"});
  CHECK(spec_names(write.locations.at(1)) == Strings{"tp0", "tp1"});
  finish_write(meta, write);
  CHECK(prefix_of(meta, {1, 2}) == write.locations);
  CHECK(start_write(meta, {1}, {"whole"}).locations.empty());
  CHECK(start_write(meta, {1, 3}, {"unknown", "whole"}).locations.size() == 1);

  CHECK(meta.StartWrite("", {4, 5}, {}, {"whole"}, ample_seconds).first == internal);
  CHECK(meta.StartWrite("", {4, 5}, {}, {"whole", "unknown"}, ample_seconds).first == internal);
  CHECK(meta.StartWrite("", {}, {1, 2, 3, 4}, {"whole"}, ample_seconds).first == internal);
  CHECK(states(meta, {4, 5}) == "--");

  CHECK(meta.RemoveCache("", {1}, {}, {}) == ER_OK);
  CHECK(spec_names(publish(meta, {1}).at(0)) == Strings{"tp0", "tp1"});
}

TEST_CASE("MatchMeta describes each unmasked key, in any state") {
  BY_EVERY_WAY();
  MetaClient& meta = instances.next();
  const Location serving = publish(meta, {1}).at(0);
  const Location writing = start_write(meta, {3}).locations.at(0);
  for (const std::int32_t level : {0, 1, -7}) {
    const auto [code, all] = meta.MatchMeta("", {1, 2, 3}, {}, {}, level);
    CHECK(code == ER_OK);
    CHECK(all.locations == Locations{serving, {}, writing});
    REQUIRE(letters_of(all) == "S-W");
    CHECK(std::string(all.metas[0]).replace(7, 8, "ID") == R"({"id":"ID","status":"CLS_SERVING"})");
  }
  CHECK(letters_of(meta.MatchMeta("", {1, 2, 3}, {}, Offset{1}, 0).second) == "-W");
  CHECK(meta.MatchMeta("", {1, 2, 3}, {}, Flags{false, true}, 0).second.locations ==
        Locations{serving, writing});
}

TEST_CASE("RemoveCache drops the unmasked keys in any state, and not their descendants") {
  BY_EVERY_WAY();
  MetaClient& meta = instances.next();
  publish(meta, {1, 2, 3, 4});
  const WriteLocation overtaken = start_write(meta, {5});
  CHECK(meta.RemoveCache("", {1, 2, 5, 99}, {}, Offset{1}) == ER_OK);
  CHECK(states(meta, keys_up_to(5)) == "S-SS-");
  CHECK(meta.RemoveCache("", {3, 4}, {}, Flags{false, true}) == ER_OK);
  CHECK(states(meta, keys_up_to(5)) == "S--S-");

  INFO("the old writer of a removed key cannot publish the new writer's");
  CHECK(start_write(meta, keys_up_to(5)).locations.size() == 3);
  (void)meta.FinishWrite("", overtaken.write_session_id, Offset{1}, {});
  CHECK(states(meta, keys_up_to(5)) == "SWWSW");
}

TEST_CASE("a bad call gets Tair's code, and an empty result") {
  BY_EVERY_WAY();
  MetaClient& meta = instances.next();
  publish(meta, {1, 2});
  for (const QueryType type : {prefix, batch, window}) {
    CHECK(meta.MatchLocation("", type, {}, {}, {}, 1, {}) == std::pair(invalid, Locations()));
  }
  for (const std::int32_t size : {-1, 0, 3}) {
    CHECK(meta.MatchLocation("", window, {1, 2}, {}, {}, size, {}) ==
          std::pair(invalid, Locations()));
  }
  CHECK(meta.MatchLocation("", QueryType::QT_UNSPECIFIED, {1}, {}, {}, 0, {}) ==
        std::pair(internal, Locations()));
  const auto [code, write] = meta.StartWrite("", {}, {}, {}, ample_seconds);
  CHECK(code == invalid);
  CHECK((write.write_session_id.empty() && write.locations.empty()));
  CHECK(meta.MatchMeta("", {}, {}, {}, 0).first == invalid);
  CHECK(meta.RemoveCache("", {}, {}, {}) == invalid);
  CHECK(meta.FinishWrite("", "", Offset{0}, {}) == invalid);
  CHECK(meta.FinishWrite("", "unknown", Offset{0}, {}) == internal);
}

TEST_CASE("an instance may be registered again only with the same settings") {
  BY_EVERY_WAY();
  const Setup setup = rig.setup().with("instance_group", R"("any name")");
  const auto first = rig.scheduler(setup);
  REQUIRE(first);
  const Locations written = publish(*first, {1});
  const auto deployed = [&](const std::string& members) {
    return setup.with("model_deployment", "{" + members + "}");
  };
  const std::string toy = R"("model_name":"toy","dtype":"bf16","tp_size":2,)";

  for (const Setup& same :
       {setup, setup.with("instance_group", R"("other")"), deployed(toy + R"("user_data":"x")")}) {
    INFO(same.json());
    const auto again = rig.scheduler(same);
    REQUIRE(again);
    CHECK(again->GetStorageConfig() == first->GetStorageConfig());
    CHECK(prefix_of(*again, {1}) == written);
  }
  for (const Setup& other :
       {setup.with("block_size", "8"), setup.with("location_spec_infos", R"({"tp0":1024})"),
        setup.with("location_spec_infos", R"({"tp0":1024,"tp1":512})"),
        setup.with("location_spec_groups", two_groups),
        deployed(R"("model_name":"big","dtype":"bf16","tp_size":2)"),
        deployed(R"("model_name":"toy","dtype":"fp8","tp_size":2)"),
        deployed(R"("model_name":"toy","dtype":"bf16","tp_size":1)"),
        deployed(toy + R"("use_mla":true)"), deployed(toy + R"("dp_size":2)"),
        deployed(toy + R"("pp_size":2)"), deployed(toy + R"("lora_name":"x")"),
        deployed(toy + R"("extra":"x")")}) {
    INFO(other.json());
    CHECK_FALSE(rig.scheduler(other));
  }
  CHECK(prefix_of(*first, {1}) == written);
}

}  // namespace
}  // namespace kvactor::test
