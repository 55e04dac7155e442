#include "generation/generator.h"

#include "base/numbers.h"
#include "base/text.h"
#include "runtime/faults.h"

namespace strop::generation {
namespace {

std::span<const int64_t> elements_of(std::string_view name, const TensorView& tensor) {
  require<InputError>(tensor.dtype == DType::int64 && tensor.shape.size() == 2,
                      "{} must be int64[rows, length], not {}{}", name, name_of(tensor.dtype),
                      bracketed(tensor.shape));
  return {static_cast<const int64_t*>(tensor.data), static_cast<size_t>(tensor.shape[0] * tensor.shape[1])};
}

/// Checks the tokens, and hides those where the mask is 0.
std::vector<Tokens> rows_of(std::string_view name, const TensorView& ids,
                            const std::optional<TensorView>& mask, const TokenLimits& limits) {
  const std::span<const int64_t> tokens = elements_of(name, ids);
  const int64_t size = ids.shape[1];
  require<InputError>(!tokens.empty(), "the prompt is empty: {} has shape {}", name, bracketed(ids.shape));
  require<InputError>(limits.positions == 0 || size <= limits.positions,
                      "the prompt has {} tokens, but the model has only {} positions", size,
                      limits.positions);
  const std::span<const int64_t> seen = mask ? elements_of("the mask", *mask) : std::span<const int64_t>();
  if (mask && !std::ranges::equal(mask->shape, ids.shape))
    fail<InputError>("{} has shape {}, but its mask has {}", name, bracketed(ids.shape),
                     bracketed(mask->shape));
  std::vector<Tokens> rows(ids.shape[0]);
  for (int64_t i = 0; i < std::ssize(tokens); ++i) {
    if (tokens[i] < 0 || tokens[i] >= limits.vocabulary) {
      fail<BadIndex>("{}[{}, {}] is {}, but the model's tokens are from 0 to {}", name, i / size, i % size,
                     tokens[i], limits.vocabulary - 1);
    }
    rows[i / size].push_back(mask && seen[i] == 0 ? hidden(tokens[i]) : tokens[i]);
  }
  for (size_t i = 0; i < rows.size(); ++i)
    require<InputError>(std::ranges::max(rows[i]) >= 0, "prompt {} is empty: its mask hides every token", i);
  return rows;
}

/// For a prompt without a mask. A padding token that also ends sequences may well be a real one.
void hide_padding(std::vector<Tokens>& rows, const Settings& settings) {
  const std::optional<int64_t> padding = settings.pad_token_id;
  if (!padding || contains(settings.eos_token_id, *padding)) return;
  for (Tokens& row : rows) std::ranges::replace(row, *padding, hidden(*padding));
}

}  // namespace

Generator::Generator(Network network) : network_(std::move(network)) {
  const size_t outputs = network_.step->flow().outputs.size();
  require(
      outputs == model().caches.size() + 2 && model().encoder.has_value() == (network_.encoder != nullptr),
      "its programs do not suit its caches or its encoder");
}

std::unique_ptr<Decoder> Generator::take_decoder() {
  std::unique_ptr<Decoder> decoder = decoders_.take();
  return decoder ? std::move(decoder) : std::make_unique<Decoder>(network_);
}

void Generator::reset() {
  while (decoders_.take()) {
  }
}

std::vector<Tokens> Generator::begin(Decoder& decoder, const Prompt& prompt, const Settings& settings,
                                     Team team) const {
  const std::optional<TokenLimits>& encoder = model().encoder;
  if (!encoder) {
    require<InputError>(!prompt.decoder_input_ids && !prompt.decoder_attention_mask,
                        "the model has no encoder, so its prompt is input_ids and not decoder_input_ids");
    std::vector<Tokens> rows = rows_of("input_ids", prompt.inputs, prompt.attention_mask, model().decoder);
    if (!prompt.attention_mask) hide_padding(rows, settings);
    return rows;
  }
  const std::span<const int64_t> shape = prompt.inputs.shape;
  require<InputError>(shape.size() >= 2 && !contains(shape, 0), "the encoder's input is empty, with shape {}",
                      bracketed(shape));
  Tokens mask(shape[0] * shape[1], 1);
  if (encoder->vocabulary > 0) {
    auto next = mask.begin();
    for (const Tokens& row : rows_of("input_ids", prompt.inputs, prompt.attention_mask, *encoder))
      next = std::ranges::transform(row, next, [](int64_t token) { return token >= 0 ? 1 : 0; }).out;
  }
  require<InputError>(prompt.decoder_input_ids || settings.decoder_start_token_id,
                      "the model needs decoder_input_ids or a decoder_start_token_id");
  const Tokens starts(shape[0], settings.decoder_start_token_id.value_or(0));
  const std::array<int64_t, 2> column{shape[0], 1};
  const TensorView ids = prompt.decoder_input_ids.value_or(TensorView{starts.data(), DType::int64, column});
  std::vector<Tokens> rows =
      rows_of("decoder_input_ids", ids, prompt.decoder_attention_mask, model().decoder);
  decoder.encode(prompt.inputs, {mask.data(), DType::int64, shape.first(2)}, team);
  return rows;
}

Held Generator::generate(const Prompt& prompt, const Settings& settings, const Streamer& streamer,
                         Team team) {
  require<InputError>(!streamer || settings.num_beams == 1,
                      "beam search knows its tokens only at the end, so they cannot be streamed");
  std::unique_ptr<Decoder> decoder = take_decoder();
  const std::vector<Tokens> prompts = begin(*decoder, prompt, settings, team);
  const Rules rules = rules_for(settings, std::ssize(prompts[0]), decoder->last_position());
  const std::vector<Tokens> rows = settings.num_beams > 1 ? beam_search(*decoder, rules, prompts, team)
                                                          : extend(*decoder, rules, prompts, streamer, team);
  decoders_.put_back(std::move(decoder));
  Held result = make_held(DType::int64, std::array{std::ssize(rows), std::ssize(rows[0])});
  auto* next = static_cast<int64_t*>(result.data);
  for (const Tokens& row : rows) next = std::ranges::transform(row, next, plain).out;
  return result;
}

Held Generator::logits(const Prompt& prompt, int64_t kept, Team team) {
  std::unique_ptr<Decoder> decoder = take_decoder();
  const std::vector<Tokens> rows = begin(*decoder, prompt, {}, team);
  kept = std::clamp<int64_t>(kept, 1, std::ssize(rows[0]));
  const std::vector<Prediction> predictions = decoder->predict(rows, kept, team);
  Held result =
      make_held(DType::float32, std::array{std::ssize(rows), kept, std::ssize(predictions[0].logits)});
  auto* next = static_cast<float*>(result.data);
  for (const Prediction& each : predictions) next = std::ranges::copy(each.logits, next).out;
  decoders_.put_back(std::move(decoder));
  return result;
}

}  // namespace strop::generation
