#include "generation/settings.h"

#include <cmath>
#include <map>
#include <variant>

#include "base/error.h"

namespace strop::generation {
namespace {

/// Past this, a double skips whole numbers.
constexpr double largest_whole = 0x1p53;
constexpr int64_t most_sequences = 1 << 12;

using Member = std::variant<std::optional<int64_t> Settings::*, Tokens Settings::*, int64_t Settings::*,
                            double Settings::*, bool Settings::*, EarlyStopping Settings::*>;

const std::map<std::string_view, Member>& members() {
  static const std::map<std::string_view, Member> all{
      {"max_length", &Settings::max_length},
      {"max_new_tokens", &Settings::max_new_tokens},
      {"min_length", &Settings::min_length},
      {"min_new_tokens", &Settings::min_new_tokens},
      {"eos_token_id", &Settings::eos_token_id},
      {"pad_token_id", &Settings::pad_token_id},
      {"decoder_start_token_id", &Settings::decoder_start_token_id},
      {"forced_bos_token_id", &Settings::forced_bos_token_id},
      {"forced_eos_token_id", &Settings::forced_eos_token_id},
      {"suppress_tokens", &Settings::suppress_tokens},
      {"begin_suppress_tokens", &Settings::begin_suppress_tokens},
      {"repetition_penalty", &Settings::repetition_penalty},
      {"no_repeat_ngram_size", &Settings::no_repeat_ngram_size},
      {"do_sample", &Settings::do_sample},
      {"temperature", &Settings::temperature},
      {"top_k", &Settings::top_k},
      {"top_p", &Settings::top_p},
      {"min_p", &Settings::min_p},
      {"num_beams", &Settings::num_beams},
      {"num_return_sequences", &Settings::num_return_sequences},
      {"length_penalty", &Settings::length_penalty},
      {"early_stopping", &Settings::early_stopping},
      {"seed", &Settings::seed},
      {"draft_tokens", &Settings::draft_tokens},
  };
  return all;
}

int64_t whole(const Setting& setting, double value, double most = largest_whole) {
  require<InputError>(value >= 0 && value <= most && value == std::floor(value),
                      "{} must be a whole number from 0 to {:.0f}, not {}", setting.name, most, value);
  return static_cast<int64_t>(value);
}

template <class Field>
void assign(Field& field, const Setting& setting) {
  if constexpr (std::is_same_v<Field, Tokens>) {
    for (const double value : setting.values) field.push_back(whole(setting, value));
  } else {
    require<InputError>(setting.values.size() == 1, "{} takes one value, not {}", setting.name,
                        setting.values.size());
    const double value = setting.values[0];
    if constexpr (std::is_same_v<Field, double>) {
      require<InputError>(std::isfinite(value), "{} must be finite, not {}", setting.name, value);
      field = value;
    } else if constexpr (std::is_same_v<Field, bool> || std::is_enum_v<Field>) {
      field = static_cast<Field>(whole(setting, value, std::is_enum_v<Field> ? 2 : 1));
    } else {
      field = whole(setting, value);
    }
  }
}

void require_consistent(const Settings& s) {
  require<InputError>(s.max_new_tokens != 0, "max_new_tokens must be at least 1");
  require<InputError>(s.repetition_penalty > 0, "repetition_penalty must be above 0, not {}",
                      s.repetition_penalty);
  for (const int64_t count : {s.num_beams, s.num_return_sequences}) {
    require<InputError>(count >= 1 && count <= most_sequences,
                        "num_beams and num_return_sequences must be from 1 to {}, not {}", most_sequences,
                        count);
  }
  if (!s.do_sample) {
    require<InputError>(s.num_return_sequences <= s.num_beams,
                        "num_return_sequences is {}, so it needs do_sample or as many beams",
                        s.num_return_sequences);
    return;
  }
  require<Unsupported>(s.num_beams == 1, "strop's own loop cannot both sample and search with beams");
  require<InputError>(s.temperature > 0, "temperature must be above 0, not {}: greedy search is do_sample=0",
                      s.temperature);
  for (const double share : {s.top_p, s.min_p})
    require<InputError>(share >= 0 && share <= 1, "top_p and min_p must be from 0 to 1, not {}", share);
}

}  // namespace

std::vector<std::string_view> setting_names() {
  std::vector<std::string_view> names;
  for (const auto& [name, member] : members()) names.push_back(name);
  return names;
}

Settings settings_of(std::span<const Setting> given) {
  std::map<std::string_view, const Setting*> latest;
  for (const Setting& setting : given) latest[setting.name] = &setting;
  Settings settings;
  for (const auto& [name, setting] : latest) {
    if (setting->values.empty()) continue;
    const auto member = members().find(name);
    require<Unsupported>(
        member != members().end(),
        "strop's own loop has no setting '{0}'. Pass {0}=None to do without. If transformers has it, "
        "the `generate` of strop.compile(model) takes it too, through transformers' loop",
        name);
    std::visit([&, own = setting](auto field) { assign(settings.*field, *own); }, member->second);
  }
  require_consistent(settings);
  return settings;
}

}  // namespace strop::generation
