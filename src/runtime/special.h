#pragma once

// Special functions that the C and C++ libraries lack, or have only for some arguments. None of them throws.

namespace strop::special {

double log_add_exp(double a, double b);

double log_gamma(double x);
double digamma(double x);
double trigamma(double x);
double polygamma(double order, double x);
/// Hurwitz's: the sum of (k + q)^-s over k from 0.
double zeta(double s, double q);
/// The regularised incomplete gamma functions, from 0 to x and from x on.
double lower_gamma(double a, double x);
double upper_gamma(double a, double x);

double inverse_erf(double x);
/// The quantile of the standard normal distribution.
double normal_quantile(double p);
/// e^(x²) erfc(x).
double scaled_erfc(double x);

/// The modified Bessel functions, of order 0 or 1. The scaled ones are e^-|x| I(x) and e^x K(x).
double bessel_i(int order, double x);
double bessel_k(int order, double x);
double scaled_bessel_i(int order, double x);
double scaled_bessel_k(int order, double x);

// Orthogonal polynomials. The degree is rounded towards zero. One that is negative or beyond int64 gives 0.

/// Of the kind whose polynomial of degree 1 is slope × x + offset.
double chebyshev(double x, double degree, int slope, int offset);
/// The physicists' have a `scale` of 2, and the probabilists' of 1.
double hermite(double x, double degree, int scale);
double laguerre(double x, double degree);
double legendre(double x, double degree);

}  // namespace strop::special
