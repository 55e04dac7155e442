#include <cmath>

#include "import/onnx/call.h"
#include "ops/assertion.h"

// The linear and indexing operators of ai.onnx.ml, as scikit-learn's converter writes them. Their parameters
// are attributes. Where the standard leaves a case open, they compute what ONNX Runtime does.

namespace strop::onnx {
namespace {

using namespace ops;

Value floats(const Call& c) { return cast(c.input(0), DType::float32); }

/// A vector is one sample.
Value samples(Value x) { return x.rank() == 1 ? unsqueeze(x, {0}) : as_matrix(x, 1); }

int64_t size_of_list(const Call& c, std::string_view name) { return std::ssize(c.reals(name)); }

Value linear_scores(const Call& c, int64_t count) {
  const Value x = samples(floats(c));
  require(count > 0, "it has no targets");
  const Value weights = reshape(c.tensor("coefficients"), {count, -1});
  return linear(
      x, weights,
      size_of_list(c, "intercepts") == count ? std::optional(c.tensor("intercepts")) : std::nullopt);
}

/// A single score stays as it is.
Value transformed(const Call& c, Value scores) {
  const std::string how = c.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC"});
  if (how == "NONE" || scores.size(1) == 1) return scores;
  return how == "SOFTMAX" ? softmax(scores, 1, MaskedRow::nan) : sigmoid(scores);
}

Items classified(const Call& c) {
  require<Unsupported>(c.attribute("classlabels_strings") == nullptr, "string labels are not implemented");
  const Value scores = linear_scores(c, size_of_list(c, "intercepts"));
  const Value result = transformed(c, scores);
  if (scores.size(1) != 1) {
    // NaN never wins, unless it comes first.
    const Value ranked = where(is_nan(scores) & cast(positions_along(scores, 1), DType::boolean),
                               number_like(scores, -HUGE_VAL), scores);
    const Value best = extreme_position(Op::max, ranked, 1, KeepDims::no);
    return {take(c.tensor("classlabels_ints"), 0, {best}, Negative::is_error), result};
  }
  const Value is_second = cast(less(-squeeze(scores, {1}), 0), DType::int64);
  if (size_of_list(c, "classlabels_ints") != 2) return {is_second, scores};
  const Value second = c.text("post_transform", "") == "LOGISTIC" ? sigmoid(scores) : scores;
  return {take(c.tensor("classlabels_ints"), 0, {is_second}, Negative::is_error),
          concat({-second + 1, second}, 1)};
}

/// A row whose norm is zero stays as it is.
Value normalized(const Call& c) {
  const Value x = floats(c);
  const std::string kind = c.choice("norm", {"MAX", "L1", "L2"});
  const Value norm =
      kind == "MAX" ? reduce(Op::max, where(is_nan(x), number_like(x, -HUGE_VAL), x), {-1}, KeepDims::yes)
                    : unsqueeze(vector_norm(x, kind == "L1" ? 1 : 2), {-1});
  return where(equal(norm, 0), x, x / norm);
}

Value same_or_both_nan(Value a, Value b) {
  return is_float(a.dtype()) ? equal(a, b) | (is_nan(a) & is_nan(b)) : equal(a, b);
}

Value imputed(const Call& c) {
  const Value x = c.input(0);
  const bool has_floats = is_float(x.dtype());
  const Value missing = has_floats ? number_like(x, c.real("replaced_value_float", 0))
                                   : cast(whole(x, c.integer("replaced_value_int64", 0)), x.dtype());
  return where(same_or_both_nan(x, missing),
               cast(c.tensor(has_floats ? "imputed_value_floats" : "imputed_value_int64s"), x.dtype()), x);
}

/// Each input is cut or padded with zeros to its width.
Value vectorized(const Call& c) {
  const Shape widths = c.required_sizes("inputdimensions");
  std::vector<Value> parts;
  for (const Value x : c.all_inputs())
    parts.push_back(with_last_size(samples(cast(x, DType::float32)), widths.at(parts.size())));
  return concat(parts, 1);
}

Value one_hot(const Call& c) {
  const Value matches = equal(unsqueeze(cast(c.input(0), DType::int64), {-1}), c.tensor("cats_int64s"));
  const Value result = cast(matches, DType::float32);
  return c.flag("zeros", true) ? result : checked(result, reduce(Op::max, matches, {-1}, KeepDims::no));
}

Value encoded(const Call& c) {
  const auto list = [&](const std::string& name) {
    for (const char* kind : {"_int64s", "_floats", "_tensor"}) {
      if (c.attribute(name + kind) != nullptr) return c.tensor(name + kind);
    }
    fail<Unsupported>("only numbers are implemented as {}", name);
  };
  const Value keys = list("keys");
  const Value values = list("values");
  const Value x = cast(c.input(0), keys.dtype());
  const Value order = sorted_positions(keys, 0, keys.size(0), Direction::ascending);
  const Value sorted = take(keys, 0, {order}, Negative::is_error);
  const bool has_floats = is_float(keys.dtype());
  const Value place =
      insertion_position(has_floats ? where(equal(sorted, sorted), sorted, HUGE_VAL) : sorted, x, Side::left);
  Value entry = take(order, 0, {minimum(place, whole(x, keys.size(0) - 1))}, Negative::is_error);
  if (has_floats)
    entry = where(is_nan(x), extreme_position(Op::max, keys, 0, KeepDims::no), entry);  // the first NaN
  Value absent = is_float(values.dtype()) ? number_like(values, c.real("default_float", -0.0))
                                          : cast(whole(x, c.integer("default_int64", -1)), values.dtype());
  if (c.attribute("default_tensor") != nullptr) absent = reshape(c.tensor("default_tensor"), {});
  return where(same_or_both_nan(take(keys, 0, {entry}, Negative::is_error), x),
               take(values, 0, {entry}, Negative::is_error), absent);
}

}  // namespace

void add_classical(Table& t) {
  const auto add = [&](const std::string& name, Translation translation) {
    t["ai.onnx.ml." + name] = std::move(translation);
  };
  add("Scaler", [](const Call& c) {
    const DType dtype = c.input(0).dtype() == DType::float64 ? DType::float64 : DType::float32;
    return cast((cast(c.input(0), dtype) - cast(c.tensor("offset"), dtype)) * cast(c.tensor("scale"), dtype),
                DType::float32);
  });
  add("Normalizer", normalized);
  add("LinearClassifier", classified);
  add("LinearRegressor",
      [](const Call& c) { return transformed(c, linear_scores(c, c.count("targets", 1))); });
  add("ArrayFeatureExtractor", [](const Call& c) {
    const Value x = c.input(0).rank() == 1 ? samples(c.input(0)) : c.input(0);
    return take(x, -1, {reshape(c.input(1), {product(c.input(1).shape())})}, Negative::is_error);
  });
  add("Binarizer", [](const Call& c) {
    const Value x = c.input(0);
    return checked(cast(less(number_like(x, c.real("threshold", 0)), x), x.dtype()), equal(x, x));
  });
  add("Imputer", imputed);
  add("FeatureVectorizer", vectorized);
  add("OneHotEncoder", one_hot);
  add("LabelEncoder", encoded);
}

}  // namespace strop::onnx
