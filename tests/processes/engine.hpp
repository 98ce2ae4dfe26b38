#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "tests/processes/node.hpp"
#include "tests/support/blocks.hpp"

// What a node's process does with its runtime when the test tells it to.

namespace kvactor::test {

/// What lives in a node's process.
struct Engine {
  Runtime runtime;
  Cache cache;
  WriteSession session;
  std::mutex mutex;
  Tally tally;
  std::vector<int> hoarded_descriptors;
};

Status start_engine(Engine& engine, const Config& config);

std::vector<Key> keys_of(Chain blocks);
Blocks bytes_of(Chain chain, Parts parts = Parts::both);
Options options_for(Parts parts);

Text text_of(const std::string& words);
Answer answer_of(const Status& status, const Report& report = {});
/// These three wait for the operation.
Answer answer_of(const Operation<Report>& operation);
Answer keep_session(Engine& engine, const Operation<WriteSession>& operation);
Answer load_and_compare(const Cache& cache, Chain chain, Parts parts, Blocks& expected);

[[noreturn]] void make_traffic(Engine& engine, const Cache& cache, Traffic traffic);

}  // namespace kvactor::test
