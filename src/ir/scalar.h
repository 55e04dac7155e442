#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/dtype.h"
#include "sym/sym.h"

namespace strop {

/// The order matters: arities, types and costs are stated for ranges of operations, and digests hold the
/// numbers.
enum class Op : uint8_t {
  literal,
  index,        ///< an integer expression, as int64
  load,         ///< an element of a tensor
  accumulator,  ///< in a kernel's stage, the result of its reduction
  when,         ///< operand 0 where no index expression is negative, else operand 1
  update,       ///< the body of a scatter node
  iterate,      ///< the body of a loop node
  call,         ///< a function of `runtime/functions.h`
  cast,
  bits,  ///< a float as the integer of its size that has the same bits, or the reverse
  neg,
  abs,
  sqrt,
  round,  ///< halves go to the even neighbour
  exp,
  log,
  erf,
  tanh,
  sin,
  cos,
  log_add_exp,  ///< ln(e^a + e^b)
  add,
  sub,
  mul,
  div,          ///< of integers, it rounds towards zero
  shift_left,   ///< by an amount in [0, bits)
  shift_right,  ///< keeps the sign
  min,          ///< NaN if either operand is
  max,
  bit_and,
  bit_or,
  bit_xor,
  less,
  less_equal,
  equal,
  select,
  fma,       ///< a × b + c, rounded once or twice
  saturate,  ///< a float32, clamped to [b, c] and rounded to the nearest int32; NaN gives b
};

std::string_view name_of(Op op);
std::optional<Op> op_named(std::string_view name);

/// A value of any element type: `real` for floats, `integer` for the rest.
struct Number {
  double real = 0;
  int64_t integer = 0;
};

struct ScalarNode;

/// An immutable expression for one element. Equal subexpressions have equal digests, and are computed once.
class Scalar {
 public:
  Scalar() = default;
  explicit Scalar(ScalarNode node);

  const ScalarNode* operator->() const { return node_.get(); }
  const ScalarNode& operator*() const { return *node_; }
  explicit operator bool() const { return node_ != nullptr; }
  friend bool operator==(const Scalar& a, const Scalar& b);

 private:
  std::shared_ptr<const ScalarNode> node_;
};

/// The fields of an expression. Make one with the functions below, which check types and simplify.
struct ScalarNode {
  Op op = Op::literal;
  DType dtype = DType::float32;
  std::vector<Scalar> operands{};  ///< those of a load or update begin with its lookups' values
  std::vector<Sym> indices{};      ///< of a load or an index; the conditions of a `when`
  Shape limits{};                  ///< of a load: lookup n must be in [0, limits[n]), or the call fails
  int tensor = 0;                  ///< of a load
  Number value{};                  ///< of a literal; the position of a call's function
  Digest digest{};
};

Scalar literal(DType dtype, Number value);
Scalar literal(DType dtype, double value);
/// An int32 literal, and a float32 one.
inline Scalar whole_number(int64_t value) { return literal(DType::int32, Number{.integer = value}); }
inline Scalar real_number(double value) { return literal(DType::float32, value); }
/// An integer expression as an int64. A constant becomes a literal.
Scalar index_value(const Sym& e);
Scalar accumulator(DType dtype);
Scalar load(int tensor, DType dtype, std::vector<Sym> indices);

/// In the indices of a load, the value of its operand `number`.
inline Var lookup_var(int number, const Sym& limit) { return {VarKind::lookup, number, limit}; }

/// `inside` is evaluated only where every condition is ≥ 0, so it may load out of range elsewhere.
Scalar when(const std::vector<Sym>& conditions, const Scalar& inside, const Scalar& outside);
Scalar cast(const Scalar& x, DType dtype);

inline Scalar widen(const Scalar& x) { return cast(x, widened(x->dtype)); }

/// The function of this name, in the operands' type.
Scalar call(std::string_view function, std::vector<Scalar> operands);
/// The name of the function that `x` calls.
std::string_view function_of(const Scalar& x);

/// Any operation from `bits` on. Checks the operands' types, and folds literals. Arithmetic on a narrow type
/// becomes that on its widened type, and a cast back. Booleans add and multiply as `or` and `and`.
Scalar apply(Op op, std::vector<Scalar> operands);

inline Scalar operator+(const Scalar& a, const Scalar& b) { return apply(Op::add, {a, b}); }
inline Scalar operator-(const Scalar& a, const Scalar& b) { return apply(Op::sub, {a, b}); }
inline Scalar operator*(const Scalar& a, const Scalar& b) { return apply(Op::mul, {a, b}); }
inline Scalar operator/(const Scalar& a, const Scalar& b) { return apply(Op::div, {a, b}); }

/// Whether `x` is the literal whose bits are all zero.
bool is_zero(const Scalar& x);
inline bool pads_with_zeros(const Scalar& x) { return x->op == Op::when && is_zero(x->operands[1]); }
/// Whether `x` is a load without lookups.
inline bool is_plain_load(const Scalar& x) { return x->op == Op::load && x->operands.empty(); }

/// What a scatter's result starts as, given its body.
inline const Scalar& base_of_update(const Scalar& update) { return update->operands.end()[-2]; }

/// Calls `visitor` once for each distinct subexpression, operands first.
void visit(const Scalar& x, const std::function<void(const Scalar&)>& visitor);
/// Whether `holds` is true of any subexpression, or of `x` itself.
bool any_part(const Scalar& x, const std::function<bool(const Scalar&)>& holds);
/// The distinct loads, in the order of `visit`.
std::vector<Scalar> loads_in(const Scalar& x);
/// About how many vector instructions an expression takes.
int cost_of(const Scalar& x);
bool uses(const Scalar& x, const Var& variable);
bool uses_any(const Scalar& x, const std::vector<Var>& variables);

/// Rebuilds `x` from the leaves up: `change` gets each node with its operands already changed.
Scalar transform(const Scalar& x, const std::function<Scalar(ScalarNode)>& change);
/// The node, simplified as the function that makes its kind would.
Scalar rebuild(ScalarNode node);
Scalar substitute(const Scalar& x, const Substitution& values);
Scalar replace_loads(const Scalar& x, const std::function<Scalar(const Scalar&)>& replacement);
/// Changes which tensors are loaded, and simplifies nothing.
Scalar renumber_tensors(const Scalar& x, const std::function<int(int)>& new_number);

}  // namespace strop
