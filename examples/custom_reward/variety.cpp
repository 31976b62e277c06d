// A reward against repetition: the share of a response's n-grams of tokens that are distinct.
#include <set>

#include "rewards/registry.h"
#include "trainer/cli/command_line.h"

namespace {

class Variety : public ebb::Reward {
 public:
  explicit Variety(ebb::Section& settings) { settings.read("n", n_, ebb::bounds::kCount); }

  ebb::RewardScores score(const std::vector<ebb::RewardQuery>& queries) override {
    ebb::RewardScores scores;
    for (const ebb::RewardQuery& query : queries) {
      const ebb::Tokens& ids = query.response_ids;
      const int64_t count = std::ssize(ids) - n_ + 1;
      std::set<ebb::Tokens> distinct;
      for (int64_t i = 0; i < count; ++i) distinct.emplace(ids.begin() + i, ids.begin() + i + n_);
      scores.rewards.push_back(
          count > 0 ? static_cast<double>(distinct.size()) / static_cast<double>(count) : 0);
    }
    return scores;
  }

  bool reads_prompts() const override { return false; }

 private:
  int64_t n_ = 2;
};

}  // namespace

int main(int argc, char** argv) {
  ebb::register_reward<Variety>("variety");
  return ebb::run_command_line(argc, argv);
}
