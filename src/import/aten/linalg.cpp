#include "import/aten/table.h"
#include "ops/assertion.h"

// Factorisations and solutions of small matrices.

namespace strop::aten {
namespace {

using namespace ops;

// Beyond these, LAPACK beats a pass for each column. On Zen 5, 4,000 determinants of side 8 take as long as
// it does, and those of side 16, which outgrow L2, three times as long.
constexpr int64_t longest_side = 16;
constexpr int64_t longest_side_of_many = 8;
constexpr int64_t most_cached_elements = 1 << 14;

/// The argument, if it is matrices that compile. A vector counts as one column.
Value small(const Call& c, std::string_view name) {
  const Value x = c.tensor(name);
  require<Unsupported>(x.dtype() == DType::float32 || x.dtype() == DType::float64,
                       "only float32 and float64 are implemented");
  const bool are_few = never_negative(most_cached_elements - product(x.shape()));
  const int64_t longest = are_few ? longest_side : longest_side_of_many;
  for (int axis = std::max(x.rank() - 2, 0); axis < x.rank(); ++axis) {
    require<Unsupported>(x.size(axis).is_constant() && x.size(axis).constant() <= longest,
                         "only matrices of fixed sides up to {} are implemented", longest);
  }
  require<Unsupported>(!c.flag("check_errors"), "check_errors is not implemented");
  require<Unsupported>(!c.has("pivot") || c.flag("pivot"), "leaving out the pivots is not implemented");
  return x;
}

Value transposed(Value x, bool really = true) { return really ? transpose(x, -2, -1) : x; }

/// `on_left` solves or multiplies from the left. From the right, it is the same with all matrices transposed.
Value from_side(const Call& c, Value b, const std::function<Value(Value b, bool is_transposed)>& on_left) {
  const bool is_right = !c.flag("left");
  return transposed(on_left(transposed(b, is_right), is_right), is_right);
}

// LAPACK counts rows from 1.
Value pivots_of(const LuFactors& lu) { return cast(lu.pivots + 1, DType::int32); }
LuFactors given_factors(const Call& c, std::string_view both, std::string_view pivots) {
  const Value factors = small(c, both);
  const Value rows = cast(c.tensor(pivots), DType::int64) - 1;
  return {factors,
          checked(rows, less_equal(whole(rows, 0), rows) & less(rows, whole(rows, factors.size(-2))))};
}

Value info_of(const LuFactors& lu) {
  return cast(first_failure(lu.both, [](Value x) { return equal(x, 0); }), DType::int32);
}

Values unpacked(const LuFactors& lu, bool has_pivots) {
  const Sym count = min(lu.both.size(-2), lu.both.size(-1));
  const Value left = slice(lu.both, -1, 0, count, 1);
  const Value identity = identity_like(left);
  return std::vector{has_pivots ? permutation_matrix(lu) : left,
                     where(cast(identity, DType::boolean), identity, triangle_of(left, Triangle::lower)),
                     triangle_of(slice(lu.both, -2, 0, count, 1), Triangle::upper)};
}

Values solved(const Call& c) {
  const LuFactors lu = lu_factors(small(c, "A"));
  const bool has_vectors = length(c.result.shape) < lu.both.rank();
  const Value column = has_vectors ? unsqueeze(c.tensor("B"), {-1}) : small(c, "B");
  const Value x = from_side(c, column, [&](Value b, bool is_right) { return lu_solve(lu, b, is_right); });
  return std::vector{has_vectors ? squeeze(x, {-1}) : x, lu.both, pivots_of(lu), info_of(lu)};
}

Values log_determinant(const Call& c) {
  const LuFactors lu = lu_factors(small(c, "A"));
  const Value values = diagonal(lu.both, 0, -2, -1);
  const Value signs = cast(less(-values, 0), values.dtype()) - cast(less(values, 0), values.dtype());
  return std::vector{reduce(Op::mul, signs, {-1}, KeepDims::no) * permutation_sign(lu),
                     reduce(Op::add, log(abs(values)), {-1}, KeepDims::no)};
}

void add_lu(Table& t) {
  add(t, {"linalg_lu_factor_ex.default"}, [](const Call& c) {
    const LuFactors lu = lu_factors(small(c, "A"));
    return std::vector{lu.both, pivots_of(lu), info_of(lu)};
  });
  add(t, {"linalg_lu.default"}, [](const Call& c) { return unpacked(lu_factors(small(c, "A")), true); });
  add(t, {"lu_unpack.default"}, [](const Call& c) {
    return unpacked(given_factors(c, "LU_data", "LU_pivots"), c.flag("unpack_pivots"));
  });
  add(t, {"linalg_lu_solve.default"}, [](const Call& c) {
    return from_side(c, small(c, "B"), [&](Value b, bool is_right) {
      return lu_solve(given_factors(c, "LU", "pivots"), b, c.flag("adjoint") != is_right);
    });
  });
  add(t, {"_linalg_solve_ex.default"}, solved);
  add(t, {"linalg_inv_ex.default"}, [](const Call& c) {
    const LuFactors lu = lu_factors(small(c, "A"));
    return std::vector{inverse(lu), info_of(lu)};
  });
  // The factors that these two save for their gradients are those of A or of its transpose, by its strides.
  // So they are left out, and a determinant that needs a gradient falls back.
  add(t, {"_linalg_det.default"}, [](const Call& c) { return determinant(lu_factors(small(c, "A"))); });
  add(t, {"_linalg_slogdet.default"}, log_determinant);
}

Value by_triangle(const Call& c, Value t, Value b, bool is_transposed) {
  return triangular_solve(transposed(t, is_transposed),
                          c.flag("upper") != is_transposed ? Triangle::upper : Triangle::lower,
                          c.flag("unitriangular"), b);
}

void add_triangular(Table& t) {
  add(t, {"linalg_solve_triangular.default"}, [](const Call& c) {
    return from_side(c, small(c, "B"),
                     [&](Value b, bool is_right) { return by_triangle(c, small(c, "self"), b, is_right); });
  });
  add(t, {"triangular_solve.default"}, [](const Call& c) {
    const Value a = small(c, "A");
    Shape all = c.result.shape;
    all.back() = a.size(-1);
    return std::vector{by_triangle(c, a, small(c, "self"), c.flag("transpose")), expand(a, all)};
  });
  add(t, {"linalg_cholesky_ex.default"}, [](const Call& c) {
    const Value lower = cholesky(transposed(small(c, "self"), c.flag("upper")));
    const Value info = first_failure(lower, [](Value x) { return logical_not(less(-x, 0)); });
    return std::vector{transposed(lower, c.flag("upper")), cast(info, DType::int32)};
  });
  add(t, {"cholesky_solve.default"}, [](const Call& c) {
    return cholesky_solve(transposed(small(c, "input2"), c.flag("upper")), small(c, "self"));
  });
  add(t, {"cholesky_inverse.default"}, [](const Call& c) {
    const Value lower = transposed(small(c, "self"), c.flag("upper"));
    return checked(cholesky_solve(lower, identity_like(lower)),
                   cast(diagonal(lower, 0, -2, -1), DType::boolean));
  });
}

Values orthogonalised(const Call& c) {
  const QrFactors qr = qr_factors(small(c, "A"));
  const Sym count = c.text("mode") == "complete" ? qr.both.size(-2) : qr.tau.size(-1);
  const Value identity = identity_like(with_last_size(qr.both, count));
  return std::vector{reflected(qr, identity, false),
                     triangle_of(slice(qr.both, -2, 0, count, 1), Triangle::upper)};
}

void add_qr(Table& t) {
  add(t, {"geqrf.default"}, [](const Call& c) {
    const auto [both, tau] = qr_factors(small(c, "self"));
    return std::vector{both, tau};
  });
  add(t, {"linalg_qr.default"}, orthogonalised);
  add(t, {"linalg_householder_product.default"}, [](const Call& c) {
    const Value vectors = small(c, "input");
    return reflected({vectors, c.tensor("tau")}, identity_like(vectors), false);
  });
  add(t, {"ormqr.default"}, [](const Call& c) {
    return from_side(c, small(c, "input3"), [&](Value b, bool is_right) {
      return reflected({small(c, "self"), c.tensor("input2")}, b, c.flag("transpose") != is_right);
    });
  });
}

}  // namespace

void add_linalg(Table& t) {
  add_lu(t);
  add_triangular(t);
  add_qr(t);
  add(t, {"linalg_matrix_exp.default"},
      [](const Call& c) { return exponential(small(c, "self"), c.size_reader()); });
}

}  // namespace strop::aten
