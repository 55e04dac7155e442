#include "generation/scores.h"

#include <cmath>

#include "base/numbers.h"

namespace strop::generation {
namespace {

constexpr float forbidden = -HUGE_VALF;
constexpr int64_t usual_new_tokens = 20;
/// A token this far below the best has a chance under 1e-13, which is not worth its exponential.
constexpr float negligible_gap = 30;

void set_all(std::span<float> scores, const Tokens& tokens, float value) {
  for (const int64_t token : tokens) {
    if (token < std::ssize(scores)) scores[token] = value;
  }
}

void force(std::span<float> scores, const Tokens& tokens) {
  require<InputError>(std::ranges::max(tokens) < std::ssize(scores),
                      "the forced token is {}, but the model's are from 0 to {}", std::ranges::max(tokens),
                      scores.size() - 1);
  std::ranges::fill(scores, forbidden);
  set_all(scores, tokens, 0);
}

/// Once for each token that is there. Padding at the start does not count.
void penalise(std::span<float> scores, std::span<const int64_t> history, float penalty) {
  std::vector<bool> is_done(scores.size());
  const auto first = std::ranges::find_if(history, [](int64_t token) { return token >= 0; });
  for (const int64_t each : std::span(first, history.end())) {
    const int64_t token = plain(each);
    if (token >= std::ssize(scores) || is_done[token]) continue;
    is_done[token] = true;
    scores[token] = scores[token] < 0 ? scores[token] * penalty : scores[token] / penalty;
  }
}

/// Those that would complete an n-gram which is there already.
Tokens repeating_tokens(std::span<const int64_t> history, int64_t size) {
  Tokens tokens;
  for (int64_t i = 0; i + size <= std::ssize(history); ++i) {
    if (std::ranges::equal(history.subspan(i, size - 1), history.last(size - 1), {}, plain, plain))
      tokens.push_back(plain(history[i + size - 1]));
  }
  return tokens;
}

bool is_better(const Candidate& a, const Candidate& b) { return a.score > b.score; }

/// The fewest of the heaviest whose weights make up more than `share` of all.
void keep_nucleus(std::vector<Candidate>& weighted, double share) {
  double total = 0;
  for (const Candidate& each : weighted) total += each.score;
  // Those this light cannot add up to the part that is cut, so they need no sorting.
  const double light = (1 - share) * total / static_cast<double>(weighted.size());
  std::erase_if(weighted, [&](const Candidate& each) { return each.score < light; });
  std::ranges::stable_sort(weighted, is_better);
  size_t kept = 0;
  for (double sum = 0; kept < weighted.size() && (kept == 0 || sum < share * total);)
    sum += weighted[kept++].score;
  weighted.resize(kept);
}

}  // namespace

Rules rules_for(const Settings& settings, int64_t prompt_length, int64_t positions) {
  Rules rules{settings, prompt_length};
  const int64_t usual = std::min(prompt_length + usual_new_tokens, positions);
  rules.longest = settings.max_new_tokens ? prompt_length + *settings.max_new_tokens
                                          : settings.max_length.value_or(usual);
  rules.shortest =
      settings.min_new_tokens ? prompt_length + *settings.min_new_tokens : settings.min_length.value_or(0);
  require<InputError>(prompt_length < rules.longest,
                      "the prompt has {} tokens, and max_length is {}: pass max_new_tokens", prompt_length,
                      rules.longest);
  if (!rules.pad_token_id && !rules.eos_token_id.empty()) rules.pad_token_id = rules.eos_token_id[0];
  return rules;
}

void constrain(const Rules& rules, std::span<const int64_t> history, const Prediction& prediction) {
  const int64_t count = std::ssize(history);
  require(!std::isnan(prediction.log_total), "the model's logits after {} tokens are not numbers", count);
  const std::span<float> scores = prediction.logits;
  if (rules.repetition_penalty != 1) penalise(scores, history, static_cast<float>(rules.repetition_penalty));
  if (rules.no_repeat_ngram_size > 0)
    set_all(scores, repeating_tokens(history, rules.no_repeat_ngram_size), forbidden);
  if (count < rules.shortest) set_all(scores, rules.eos_token_id, forbidden);
  if (count == 1 && rules.forced_bos_token_id) force(scores, {*rules.forced_bos_token_id});
  if (count == rules.longest - 1 && !rules.forced_eos_token_id.empty())
    force(scores, rules.forced_eos_token_id);
  set_all(scores, rules.suppress_tokens, forbidden);
  if (count == std::max<int64_t>(rules.prompt_length, rules.forced_bos_token_id ? 2 : 1))
    set_all(scores, rules.begin_suppress_tokens, forbidden);
}

std::vector<Candidate> best_of(std::span<const float> scores, int64_t count) {
  constexpr int64_t block = 64;  // most have no candidate, which one vectorised test shows
  count = std::min(count, std::ssize(scores));
  std::vector<Candidate> best;
  const auto trim = [&] {
    std::ranges::stable_sort(best, is_better);
    best.resize(count);
    return best.back().score;
  };
  for (int64_t token = 0; token < count; ++token) best.push_back({scores[token], token});
  float least = trim();
  for (int64_t first = count; first < std::ssize(scores); first += block) {
    const int64_t end = std::min(first + block, std::ssize(scores));
    int above = 0;
    for (int64_t token = first; token < end; ++token) above += scores[token] > least ? 1 : 0;
    for (int64_t token = first; above > 0 && token < end; ++token) {
      if (scores[token] > least) best.push_back({scores[token], token});
    }
    if (std::ssize(best) >= 2 * count) least = trim();
  }
  trim();
  return best;
}

int64_t sample(const Rules& rules, std::span<const float> scores, std::mt19937_64& random) {
  const std::vector<Candidate> best = best_of(scores, std::max<int64_t>(rules.top_k, 1));
  const float top = best.front().score;
  require<InputError>(std::isfinite(top), "the settings leave no token to draw");
  const double lowest = top - negligible_gap * rules.temperature;
  const double least = rules.top_k > 0 ? std::max<double>(best.back().score, lowest) : lowest;
  std::vector<Candidate> weighted;
  for (int64_t token = 0; token < std::ssize(scores); ++token) {
    if (scores[token] >= least)
      weighted.push_back({std::exp(static_cast<float>((scores[token] - top) / rules.temperature)), token});
  }
  if (rules.top_p < 1) keep_nucleus(weighted, rules.top_p);
  std::erase_if(weighted, [&](const Candidate& each) { return each.score < rules.min_p; });
  double total = 0;
  for (const Candidate& each : weighted) total += each.score;
  double left = total * std::ldexp(static_cast<double>(random() >> 11), -53);  // the same in any C++ library
  for (const Candidate& each : weighted) {
    left -= each.score;
    if (left < 0) return each.token;
  }
  return weighted.back().token;
}

}  // namespace strop::generation
