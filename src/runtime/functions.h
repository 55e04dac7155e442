#pragma once

#include <cstdint>
#include <span>
#include <string_view>

// The mathematical functions that kernels call, mostly in the C library, instead of computing them inline.

namespace strop {

struct Function {
  std::string_view name;
  int arity;
  /// x[i] = f(x[i]), or f(x[i], y[i]).
  void (*apply)(double* x, const double* y, int64_t count);
  /// The same in float32, where that is faster. It may be null.
  void (*apply_to_floats)(float* x, const float* y, int64_t count) = nullptr;
};

/// In object code, a function's symbol is one of these prefixes and its name.
constexpr std::string_view function_prefix = "strop.";
constexpr std::string_view float_function_prefix = "strop.float.";

/// The graph and the loop IR refer to a function by its place here.
std::span<const Function> functions();
/// Null if there is none.
const Function* function_named(std::string_view name);

}  // namespace strop
