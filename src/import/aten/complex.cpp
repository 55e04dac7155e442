#include "import/aten/complex.h"

#include <cmath>

#include "import/control/branch.h"

namespace strop::aten {
namespace {

using namespace ops;

using ComplexTranslation = std::function<Complex(const ComplexCall&)>;
using ComplexTable = std::map<std::string, ComplexTranslation, std::less<>>;

/// "add" for "aten.add.Tensor".
std::string_view bare_name(std::string_view op) {
  op.remove_prefix(op.find('.') + 1);
  return op.substr(0, op.find('.'));
}

/// Whether each part of its result follows from the same part of its operands.
bool is_linear(std::string_view op) {
  static const std::set<std::string_view> names{"add",
                                                "sub",
                                                "rsub",
                                                "neg",
                                                "_neg_view",
                                                "sum",
                                                "mean",
                                                "cumsum",
                                                "_to_copy",
                                                "copy",
                                                "fill",
                                                "full",
                                                "full_like",
                                                "new_full",
                                                "scalar_tensor",
                                                "zeros",
                                                "zeros_like",
                                                "new_zeros",
                                                "zero",
                                                "empty",
                                                "empty_like",
                                                "new_empty",
                                                "masked_fill",
                                                "index_add",
                                                "index_put",
                                                "scatter_add",
                                                "constant_pad_nd",
                                                "empty_strided",
                                                "empty_permuted",
                                                "col2im",
                                                "_efficientzerotensor"};
  return only_moves_elements(op) || names.contains(bare_name(op));
}

std::vector<Complex> part_by_part(const ComplexCall& c, const Translation& translation) {
  require<Unsupported>(!c.complex.contains("alpha"), "a complex alpha is not implemented");
  if (c.complex.empty()) {
    std::vector<Complex> results;
    for (const Value real : translation(c.real)) results.push_back({real});
    return results;
  }
  Call imaginary = c.imaginary;
  for (const char* name : {"self", "other", "src", "source", "value", "values", "fill_value", "s"}) {
    if (!imaginary.has(name) || c.complex.contains(name)) continue;
    const Value real = c.real.operand(name, c.real.result.dtype);
    imaginary.arguments[name] = {expand(number_like(real, 0), real.shape())};
  }
  const Values real_parts = translation(c.real);
  const Values imaginary_parts = translation(imaginary);
  std::vector<Complex> results;
  for (size_t i = 0; i < real_parts.size(); ++i) {
    Complex& result = results.emplace_back(real_parts[i], imaginary_parts[i]);
    if (c.has_complex_result) continue;
    require<Unsupported>(result.real.dtype() != DType::boolean,
                         "complex numbers as booleans are not implemented");
    result.imaginary.reset();  // a cast drops it
  }
  return results;
}

Complex along_axis(const Complex& x, int64_t axis, const std::function<Complex(const Complex&)>& transform) {
  return each_part(transform(each_part(x, [&](Value part) { return move_axis(part, axis, -1); })),
                   [&](Value part) { return move_axis(part, -1, axis); });
}

Complex along_axes(const Call& c, Complex x, std::span<const int64_t> axes, int sign) {
  for (const int64_t axis : axes) {
    x = along_axis(x, axis, [&](const Complex& rows) {
      return fourier_transform(rows, rows.real.size(-1), sign, control::run_time_of(c.flow));
    });
  }
  return x;
}

/// PyTorch numbers its scalings none, 1 / √n and 1 / n, where n counts the elements of a `signal`.
Complex normalised(const Call& c, const Complex& x, const Shape& signal) {
  if (c.integer("normalization") == 0) return x;
  Sym count = 1;
  for (const int64_t axis : c.integers("dim"))
    count = count * signal.at(resolve_axis("fft", axis, length(signal)));
  const Value n = cast(whole(x.real, count), DType::float64);
  const Value scale = cast(1 / (c.integer("normalization") == 1 ? sqrt(n) : n), x.real.dtype());
  return each_part(x, [&](Value part) { return part * scale; });
}

Complex spectrum(const ComplexCall& call) {
  const Call& c = call.real;
  const std::vector<int64_t> axes = c.integers("dim");
  const Complex x = call.operand("self");
  if (axes.empty()) return x;
  const int sign = !c.has("forward") || c.flag("forward") ? -1 : 1;
  const Sym count = c.result.shape.at(resolve_axis("fft", axes.back(), x.real.rank()));
  const Complex half = along_axis(x, axes.back(), [&](const Complex& rows) {
    return fourier_transform(rows, count, sign, control::run_time_of(c.flow));
  });
  const Complex result =
      normalised(c, along_axes(c, half, std::span(axes).first(axes.size() - 1), sign), x.real.shape());
  return x.imaginary ? result : with_real_terms(result, x.real.shape(), axes);
}

Complex real_signal(const ComplexCall& call) {
  const Call& c = call.real;
  const std::vector<int64_t> axes = c.integers("dim");
  const Complex half = along_axes(c, call.operand("self"), std::span(axes).first(axes.size() - 1), 1);
  const Complex signal = along_axis(half, axes.back(), [&](const Complex& rows) {
    return Complex{signal_of(rows, c.size("last_dim_size"), control::run_time_of(c.flow))};
  });
  return normalised(c, signal, c.result.shape);
}

Complex raised(const ComplexCall& c) {
  constexpr double largest_exponent = 8;
  const bool is_number = !c.complex.contains("exponent") && !c.real.varies("exponent");
  const double exponent = is_number ? c.real.real("exponent") : 0;
  require<Unsupported>(
      exponent != 0 && std::abs(exponent) <= largest_exponent && exponent == std::trunc(exponent),
      "only small whole powers of complex numbers are implemented");
  const Complex x = c.operand("self");
  Complex result = x;
  for (int i = 1; i < static_cast<int>(std::abs(exponent)); ++i) result = result * x;
  return exponent > 0 ? result : Complex{number_like(x.real, 1)} / result;
}

Complex exponential(const ComplexCall& c) {
  const Complex x = c.operand("self");
  const Value angles = x.imaginary_or_zeros();
  const Complex root{exp(x.real * 0.5)};  // a part may be finite although the magnitude is not
  const Complex result = root * phasor(angles) * root;
  return {result.real, where(equal(angles, 0), angles, result.imaginary_or_zeros())};  // even if it overflows
}

Complex logarithm(const ComplexCall& c) {
  const Complex x = c.operand("self");
  const Value scale = where(equal(magnitude(x), HUGE_VAL), number_like(x.real, 0.5), 1);
  return {log(magnitude(x * Complex{scale})) - log(scale), angle(x)};
}

Complex linear_layer(const ComplexCall& c) {
  const Complex sums = product_of(c.operand("input"), c.operand("weight"),
                                  [](Value x, Value weight) { return linear(x, weight, std::nullopt); });
  if (!c.real.has("bias")) return sums;
  const Complex bias = c.operand("bias");
  return {sums.real + bias.real, sums.imaginary_or_zeros() + bias.imaginary_or_zeros()};
}

/// Those that no real tensor has.
const ComplexTable& own_translations() {
  static const ComplexTable table{
      {"view_as_real", [](const ComplexCall& c) { return Complex{to_pairs(c.operand("self"))}; }},
      {"view_as_complex", [](const ComplexCall& c) { return from_pairs(c.real.tensor("self")); }},
      {"complex",
       [](const ComplexCall& c) {
         return each_part({c.real.tensor("real"), c.real.tensor("imag")},
                          [&](Value part) { return expand(part, c.real.result.shape); });
       }},
      {"polar", [](const ComplexCall& c) { return c.operand("abs") * phasor(c.real.tensor("angle")); }},
      {"_conj", [](const ComplexCall& c) { return conjugate(c.operand("self")); }},
      {"_conj_physical", [](const ComplexCall& c) { return conjugate(c.operand("self")); }},
      {"_fft_r2c", spectrum},
      {"_fft_c2c", spectrum},
      {"_fft_c2r", real_signal}};
  return table;
}

const ComplexTable& translations() {
  const auto multiplied = [](const ComplexCall& c) {
    return product_of(c.operand("self"), c.operand("mat2"), matmul);
  };
  const auto ones = [](const ComplexCall& c) {
    return Complex{full(c.real.graph, c.real.result.shape, literal(c.real.result.dtype, 1.0))};
  };
  static const ComplexTable table{
      {"mul", [](const ComplexCall& c) { return c.operand("self") * c.operand("other"); }},
      {"div", [](const ComplexCall& c) { return c.operand("self") / c.operand("other"); }},
      {"reciprocal",
       [](const ComplexCall& c) {
         return Complex{number_like(c.real.tensor("self"), 1)} / c.operand("self");
       }},
      {"abs", [](const ComplexCall& c) { return Complex{magnitude(c.operand("self"))}; }},
      {"angle", [](const ComplexCall& c) { return Complex{angle(c.operand("self"))}; }},
      {"log", logarithm},
      {"linear", linear_layer},
      {"exp", exponential},
      {"pow", raised},
      {"mm", multiplied},
      {"bmm", multiplied},
      {"ones", ones},
      {"ones_like", ones},
      {"new_ones", ones}};
  return table;
}

}  // namespace

Complex ComplexCall::operand(std::string_view name) const {
  const DType own = real.result.dtype;
  require<Unsupported>(!is_half(own), "complex numbers of {} are not implemented", name_of(own));
  return {real.operand(name, own),
          complex.contains(name) ? std::optional(imaginary.operand(name, own)) : std::nullopt};
}

bool only_moves_elements(std::string_view op) {
  static const std::set<std::string_view> names{"view",
                                                "view_copy",
                                                "_unsafe_view",
                                                "unsqueeze",
                                                "squeeze",
                                                "permute",
                                                "transpose",
                                                "t",
                                                "slice",
                                                "select",
                                                "slice_scatter",
                                                "select_scatter",
                                                "split_with_sizes",
                                                "cat",
                                                "flip",
                                                "roll",
                                                "repeat",
                                                "diagonal",
                                                "diagonal_scatter",
                                                "unfold",
                                                "as_strided",
                                                "as_strided_scatter",
                                                "clone",
                                                "alias",
                                                "detach",
                                                "lift_fresh",
                                                "lift_fresh_copy",
                                                "expand",
                                                "index",
                                                "_unsafe_index",
                                                "index_select",
                                                "embedding",
                                                "gather",
                                                "take",
                                                "where",
                                                "reflection_pad1d",
                                                "reflection_pad2d",
                                                "replication_pad1d",
                                                "replication_pad2d",
                                                "im2col"};
  return op != "aten.view.dtype" && names.contains(bare_name(op));
}

std::vector<std::string> complex_operator_names() {
  std::vector<std::string> names;
  for (const auto& [name, translation] : own_translations()) names.push_back("aten." + name + ".default");
  return names;
}

std::vector<Complex> translate_complex(std::string_view op, const ComplexCall& call,
                                       const Translation* of_reals) {
  const ComplexTable& table = of_reals != nullptr ? translations() : own_translations();
  if (const auto found = table.find(bare_name(op)); found != table.end() && op.starts_with("aten."))
    return {found->second(call)};
  require<Unsupported>(of_reals != nullptr && is_linear(op), "it is not implemented for complex numbers");
  return part_by_part(call, *of_reals);
}

}  // namespace strop::aten
