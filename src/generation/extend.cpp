#include "generation/search.h"

#include "base/numbers.h"

namespace strop::generation {
namespace {

/// Prompt lookup: where the last tokens have come before, those that followed then may follow again. One step
/// checks them all, and reads the weights once.
class Drafter {
 public:
  Tokens draft(const Tokens& row, int64_t most) const {
    const int64_t size = std::ssize(row);
    int64_t longest = 0;
    int64_t source = 0;
    for (int64_t end = size - 1; end > 0 && longest < least_match_ + most; --end) {
      int64_t match = 0;
      while (match < std::min(end, least_match_ + most) && row[end - 1 - match] == row[size - 1 - match])
        ++match;
      if (match > longest) std::tie(longest, source) = std::pair(match, end);
    }
    if (longest < least_match_) return {};
    Tokens guess;  // a longer match earns a longer one
    for (int64_t i = 0; i < std::min(most, longest - least_match_ + 2); ++i)
      guess.push_back(source + i < size ? plain(row[source + i]) : guess[source + i - size]);
    return guess;
  }

  /// A draft that gains nothing has cost time, so the next needs a longer match.
  void learn(int64_t accepted) {
    least_match_ = std::max(least_match_ + (accepted == 0 ? 1 : -1), shortest_match);
  }

 private:
  static constexpr int64_t shortest_match = 3;
  int64_t least_match_ = shortest_match;
};

class Extender {
 public:
  Extender(const Rules& rules, std::span<const Tokens> prompts, const Streamer& streamer)
      : rules_(rules), streamer_(streamer), random_(rules.seed ? *rules.seed : std::random_device()()) {
    for (const Tokens& prompt : prompts) rows.insert(rows.end(), rules.num_return_sequences, prompt);
    has_ended_.resize(rows.size());
  }

  /// Adds a token to each row, and returns whether to go on. Neighbouring rows may share a prediction.
  bool step(std::span<const Prediction> predictions) {
    const size_t sharing = rows.size() / predictions.size();
    for (size_t i = 0; i < predictions.size(); ++i) constrain(rules_, rows[i * sharing], predictions[i]);
    Tokens next;
    for (size_t i = 0; i < rows.size(); ++i) {
      next.push_back(has_ended_[i] ? rules_.pad_token_id.value_or(0)
                                   : choose(predictions[i / sharing].logits));
      rows[i].push_back(next.back());
      has_ended_[i] = has_ended_[i] || rules_.is_end(next.back());
    }
    const bool is_wanted = !streamer_ || streamer_(next);
    return is_wanted && contains(has_ended_, false) && std::ssize(rows[0]) < rules_.longest;
  }

  std::vector<Tokens> rows;

 private:
  int64_t choose(std::span<const float> scores) {
    return rules_.do_sample ? sample(rules_, scores, random_) : best_of(scores, 1)[0].token;
  }

  const Rules& rules_;
  const Streamer& streamer_;
  std::mt19937_64 random_;
  std::vector<bool> has_ended_;
};

}  // namespace

std::vector<Tokens> extend(Decoder& decoder, const Rules& rules, std::span<const Tokens> prompts,
                           const Streamer& streamer, Team team) {
  Extender extender(rules, prompts, streamer);
  std::vector<Tokens>& rows = extender.rows;
  const bool may_draft = rows.size() == 1 && !rules.do_sample;
  Drafter drafter;
  for (bool goes_on = extender.step(decoder.predict(prompts, 1, team)); goes_on;) {
    const int64_t room = std::min(rules.longest - 1, decoder.last_position()) - std::ssize(rows[0]);
    const int64_t most = may_draft ? std::min(rules.draft_tokens, room) : 0;
    const Tokens draft = most > 0 ? drafter.draft(rows[0], most) : Tokens();
    if (draft.empty()) {
      goes_on = extender.step(decoder.predict(rows, 1, team));
      continue;
    }
    Tokens longer = rows[0];
    longer.insert(longer.end(), draft.begin(), draft.end());
    const std::vector<Prediction> predictions = decoder.predict({&longer, 1}, std::ssize(draft) + 1, team);
    int64_t accepted = 0;
    for (;; ++accepted) {
      goes_on = extender.step({&predictions[accepted], 1});
      if (!goes_on || accepted == std::ssize(draft) || rows[0].back() != draft[accepted]) break;
    }
    drafter.learn(accepted);
  }
  return std::move(rows);
}

}  // namespace strop::generation
