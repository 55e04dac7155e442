#include <cmath>

#include "generation/search.h"

// It ranks and stops as transformers does, in float32, so that both find the same sequences.

namespace strop::generation {
namespace {

/// The score of a beam that is not in use.
constexpr float unused = -1e9F;

struct Beam {
  Tokens tokens;
  float score = unused;
};

struct Continuation {
  size_t beam = 0;
  Candidate next;  // with the score of the whole sequence
};

/// The search for one prompt.
class Beams {
 public:
  Beams(const Rules& rules, const Tokens& prompt)
      : open(rules.num_beams, {prompt}), finished(open), rules_(rules) {
    open[0].score = 0;
  }

  /// At first all beams share one prediction.
  void step(std::span<const Prediction> predictions) {
    std::vector<Beam> next;
    std::vector<Beam> ended;
    for (const auto& [beam, candidate] : best_continuations(predictions)) {
      const bool is_among_best = next.size() + ended.size() < open.size();
      if (!is_among_best && next.size() >= open.size()) break;
      Beam longer{open[beam].tokens, candidate.score};
      longer.tokens.push_back(candidate.token);
      const bool ends = rules_.is_end(candidate.token) || std::ssize(longer.tokens) >= rules_.longest;
      if (ends && is_among_best && !is_done()) finish(longer);
      if (ends) longer.score += unused;
      (ends ? ended : next).push_back(std::move(longer));
    }
    const bool has_ended = next.empty();
    next.insert(next.end(), ended.begin(), ended.end());
    next.resize(open.size(), {next[0].tokens});
    open = std::move(next);

    const bool looks_ahead = rules_.early_stopping == EarlyStopping::never && rules_.length_penalty > 0;
    const float hope = normalised(open[0].score, looks_ahead ? rules_.longest : std::ssize(open[0].tokens));
    const bool is_full = finished.back().score > unused;
    is_done_ = is_done_ || has_ended || hope <= finished.back().score ||
               (is_full && rules_.early_stopping == EarlyStopping::at_once);
  }

  bool is_done() const { return is_done_; }

  std::vector<Beam> open;
  std::vector<Beam> finished;  ///< the best first

 private:
  /// So many that enough go on, even if each beam's best tokens end it.
  std::vector<Continuation> best_continuations(std::span<const Prediction> predictions) const {
    const int64_t count = std::max<int64_t>(2, 1 + std::ssize(rules_.eos_token_id)) * rules_.num_beams;
    std::vector<Continuation> all;
    std::vector<Candidate> best;
    for (size_t beam = 0; beam < open.size(); ++beam) {
      if (beam < predictions.size()) {
        const Prediction& prediction = predictions[beam];
        for (const float total = prediction.log_total; float& logit : prediction.logits) logit -= total;
        constrain(rules_, open[beam].tokens, prediction);
        best = best_of(prediction.logits, count);
      }
      for (const auto& [score, token] : best) all.push_back({beam, {score + open[beam].score, token}});
    }
    std::ranges::stable_sort(all, std::greater(), [](const Continuation& each) { return each.next.score; });
    all.resize(std::min<size_t>(all.size(), count));
    return all;
  }

  float normalised(float score, int64_t length) const {
    return score / static_cast<float>(std::pow(length - rules_.prompt_length, rules_.length_penalty));
  }

  void finish(Beam beam) {
    beam.score = normalised(beam.score, std::ssize(beam.tokens));
    const auto place = std::ranges::upper_bound(finished, beam.score, std::greater(), &Beam::score);
    finished.insert(place, std::move(beam));
    finished.pop_back();
  }

  const Rules& rules_;
  bool is_done_ = false;
};

}  // namespace

std::vector<Tokens> beam_search(Decoder& decoder, const Rules& rules, std::span<const Tokens> prompts,
                                Team team) {
  std::vector<Beams> searches;
  for (const Tokens& prompt : prompts) searches.emplace_back(rules, prompt);
  std::vector<Tokens> rows(prompts.begin(), prompts.end());
  while (!std::ranges::all_of(searches, &Beams::is_done)) {
    const std::vector<Prediction> predictions = decoder.predict(rows, 1, team);
    const size_t each = rows.size() / searches.size();
    rows.clear();
    for (size_t i = 0; i < searches.size(); ++i) {
      searches[i].step(std::span(predictions).subspan(i * each, each));
      for (const Beam& beam : searches[i].open) rows.push_back(beam.tokens);
    }
  }

  rows.clear();
  for (const Beams& search : searches) {
    for (const Beam& beam : std::span(search.finished).first(rules.num_return_sequences))
      rows.push_back(beam.tokens);
  }
  // transformers takes a padding token of 0 for none.
  const int64_t padding = rules.pad_token_id.value_or(0);
  const int64_t filler = padding != 0 || rules.eos_token_id.empty() ? padding : rules.eos_token_id[0];
  const size_t longest = std::ranges::max(rows, {}, &Tokens::size).size();
  for (Tokens& row : rows) row.resize(longest, filler);
  return rows;
}

}  // namespace strop::generation
