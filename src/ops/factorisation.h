#pragma once

#include "ops/counted.h"

// LU, Cholesky and QR factorisations of the matrices on the last two axes, and the solutions that follow from
// them, in LAPACK's forms. Each column takes a pass over all matrices, with vectors across the batch. That
// suits small matrices.

namespace strop::ops {

enum class Triangle : uint8_t { lower, upper };

/// The identity in the shape of x.
Value identity_like(Value x);
/// x with zeros outside the triangle, which includes the diagonal.
Value triangle_of(Value x, Triangle triangle);
/// 0 if no element of the diagonal `fails`, and otherwise the position of the first, counted from 1.
Value first_failure(Value x, const std::function<Value(Value diagonal)>& fails);

/// x = P L U, with each column's largest element as its pivot.
struct LuFactors {
  Value both;    ///< U, and below the diagonal L, whose own diagonal is 1
  Value pivots;  ///< int64: the row, from 0, that each step swapped with its own
};

LuFactors lu_factors(Value x);
/// P, with the type of the factors.
Value permutation_matrix(const LuFactors& lu);
/// The determinant of P.
Value permutation_sign(const LuFactors& lu);
Value determinant(const LuFactors& lu);
/// The X of A X = B, or of Aᵀ X = B. Leading axes broadcast, as in all that follow.
Value lu_solve(const LuFactors& lu, Value b, bool is_transposed);
Value inverse(const LuFactors& lu);

/// The X of T X = B. It reads only the triangle, and no diagonal that is said to be ones.
Value triangular_solve(Value t, Triangle triangle, bool has_unit_diagonal, Value b);

/// The lower triangular L of x = L Lᵀ, from the lower triangle of x. If there is none, an element of its
/// diagonal is not positive.
Value cholesky(Value x);
Value cholesky_solve(Value lower, Value b);

/// x = Q R, where Q is the product of Householder's reflections 1 - τ v vᵀ.
struct QrFactors {
  Value both;  ///< R, and below the diagonal each v, whose element on the diagonal is 1
  Value tau;
};

QrFactors qr_factors(Value x);
/// Q B, or Qᵀ B.
Value reflected(const QrFactors& qr, Value b, bool is_transposed);

/// The matrix exponential.
Value exponential(Value x, const ReadSize& read);

}  // namespace strop::ops
