// Writes a matrix into a Program with few additions.
//
// A change of basis holds the same a + b or a - b in many of its sums. Taking the commonest such
// pair out, again and again, finds what a fast Fourier transform does, for any group.
#pragma once

#include "program.h"

namespace sanain::SANAIN_VARIANT {

class Butterflies {
 public:
  using Sum = std::map<int, double>;  // the factor of each input

  Butterflies(Program& program, const std::vector<Program::Value>& inputs, std::vector<Sum> sums)
      : program_(program), sums_(std::move(sums)) {
    for (const Program::Value& input : inputs) nodes_.push_back({{}, input});
    constexpr std::size_t kMostPairs = 1 << 14;  // beyond this the search would take too long
    std::size_t pairs = 0;
    for (const Sum& sum : sums_) pairs += sum.size() * sum.size() / 2;
    while (pairs <= kMostPairs && take_out_a_pair()) {}
  }

  Program::Value result(std::size_t number) {
    Program::Value total;
    for (const auto& [node, factor] : sums_[number]) total = program_.add(total, factor, value(node));
    return total;
  }

 private:
  using Pair = std::tuple<int, int, int>;  // two nodes, and the second one's sign

  struct Node {
    Pair pair;
    Program::Value value;  // an input's, or a pair's once it has been written
  };

  // Returns 1 or -1 if that is the ratio of the factors, and otherwise 0.
  static int sign(double first, double second) {
    return std::abs(std::abs(second / first) - 1) > 1e-11 ? 0 : first * second > 0 ? 1 : -1;
  }

  bool take_out_a_pair() {
    std::map<Pair, int> counts;
    for (const Sum& sum : sums_)
      for (auto a = sum.begin(); a != sum.end(); ++a)
        for (auto b = std::next(a); b != sum.end(); ++b)
          if (const int s = sign(a->second, b->second)) ++counts[{a->first, b->first, s}];
    const auto best = std::max_element(counts.begin(), counts.end(),
                                       [](auto& a, auto& b) { return a.second < b.second; });
    if (best == counts.end() || best->second < 2) return false;
    const auto [a, b, s] = best->first;
    for (Sum& sum : sums_)
      if (sum.count(a) && sum.count(b) && sign(sum[a], sum[b]) == s)
        sum[int(nodes_.size())] = sum[a], sum.erase(a), sum.erase(b);
    nodes_.push_back({best->first, {}});
    return true;
  }

  Program::Value value(int number) {
    Node& node = nodes_[number];
    if (node.value.step == Program::kNone) {
      const auto [a, b, s] = node.pair;
      const Program::Value first = value(a);
      node.value = program_.add(first, s, value(b));
    }
    return node.value;
  }

  Program& program_;
  std::vector<Sum> sums_;
  std::vector<Node> nodes_;
};

}  // namespace sanain::SANAIN_VARIANT
