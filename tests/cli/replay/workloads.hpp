#pragma once

// Generated traffic of several kinds. Equal calls in an equal order give equal requests.

#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

#include "app/engine/random.hpp"
#include "cli/replay/trace.hpp"

namespace kvactor::test {

class Workloads {
 public:
  using Chain = std::vector<cli::BlockId>;
  using Requests = std::vector<Chain>;

  /// Each agent sends its whole context again, a little longer, after a tool call. Most calls are
  /// quick and a few take long, unless the agents go `in_turn`.
  Requests agents(std::size_t requests, std::size_t count, bool in_turn = false) {
    const Chain instructions = grown({}, 20);
    std::multimap<std::uint64_t, Chain> due;
    while (due.size() < count) due.emplace(random_.below(100), instructions);
    Requests all;
    while (all.size() < requests) {
      auto next = due.extract(due.begin());
      all.push_back(next.mapped() = grown(next.mapped(), 1 + random_.below(6)));
      if (next.mapped().size() > 300 || random_.below(60) == 0) next.mapped() = instructions;
      next.key() += in_turn ? 100 : (1 + random_.below(100)) << random_.below(6);
      due.insert(std::move(next));
    }
    return all;
  }

  /// One of `count` system prompts, of which the first are the most popular, and a question.
  Requests prompts(std::size_t requests, std::size_t count) {
    Requests known;
    while (known.size() < count) known.push_back(grown({}, 1 + random_.below(40)));
    Requests all;
    while (all.size() < requests) {
      const Chain& prompt = known[random_.below(1 + random_.below(1 + random_.below(count)))];
      all.push_back(grown(prompt, 1 + random_.below(6)));
    }
    return all;
  }

  /// The same documents in the same order, `rounds` times. One round is a scan.
  Requests loop(std::size_t documents, std::size_t rounds) {
    Requests all;
    while (all.size() < documents) all.push_back(grown({}, 20));
    for (std::size_t i = 0; i < documents * (rounds - 1); ++i) all.push_back(Chain(all[i]));
    return all;
  }

  /// Every request has one follow-up, about `delay` requests later.
  Requests follow_ups(std::size_t count, std::uint64_t delay) {
    std::multimap<std::uint64_t, Chain> due;
    for (std::uint64_t i = 0; i < count; ++i) {
      const Chain first = grown({}, 20);
      due.emplace(2 * i, first);
      due.emplace(2 * i + delay / 2 + random_.below(delay), grown(first, 2));
    }
    Requests all;
    for (const auto& [when, chain] : due) all.push_back(chain);
    return all;
  }

  /// Both at once.
  static Requests mixed(const Requests& one, const Requests& other) {
    Requests all;
    for (std::size_t i = 0; i < std::max(one.size(), other.size()); ++i) {
      if (i < one.size()) all.push_back(one[i]);
      if (i < other.size()) all.push_back(other[i]);
    }
    return all;
  }

  /// One after the other.
  static cli::Trace trace_of(std::initializer_list<Requests> phases) {
    cli::Trace trace;
    for (const Requests& phase : phases) {
      for (const Chain& chain : phase) trace.add_request(chain);
    }
    return trace;
  }

 private:
  Chain grown(Chain chain, std::size_t blocks) {
    chain.insert(chain.end(), blocks, cli::BlockId{++last_id_});
    return chain;
  }

  app::Random random_{1};
  std::uint64_t last_id_ = 0;
};

}  // namespace kvactor::test
