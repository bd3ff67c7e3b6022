// Functions of one number, with their derivatives. lengths.py and splines.py define them.
#pragma once

#include <algorithm>
#include <cmath>

namespace potfit {

struct Curve {
  double value, derivative;
};

inline Curve smooth_step(double place) {
  const double x = std::clamp(place, 0.0, 1.0);
  return {x * x * x * (10 - 15 * x + 6 * x * x), 30 * x * x * (1 - x) * (1 - x)};
}

// A distance as a learned model sees it. A `closest` of 0 leaves it as it is.
inline Curve held_apart(double distance, double closest) {
  if (distance >= closest) return {distance, 1};
  const double depth = std::tanh((closest - distance) / (0.1 * closest));
  return {closest * (1 - 0.1 * depth), 1 - depth * depth};
}

// The weights of the four coefficients that a cubic B-spline has at one place.
class SplineBasis {
 public:
  SplineBasis(double place, int count) : count_(count) {
    const double interval = place > 0 ? std::min(std::floor(place), count + 1.0) : 0;
    const double offset = place - interval, t = std::max(offset, 0.0), square = t * t;
    first_ = int(interval) - 1;
    weights_[0] = {(1 - 3 * offset + square * (3 - t)) / 6, (-1 + 2 * t - square) / 2};
    weights_[1] = {(4 + square * (3 * t - 6)) / 6, (3 * square - 4 * t) / 2};
    weights_[2] = {(1 + 3 * offset + square * (3 - 3 * t)) / 6, (1 + 2 * t - 3 * square) / 2};
    weights_[3] = {square * t / 6, square / 2};
    // The coefficient before the first continues the line through the first two.
    if (first_ < 0) {
      const Curve before = weights_[0];
      weights_[1] = {weights_[1].value + 2 * before.value,
                     weights_[1].derivative + 2 * before.derivative};
      weights_[2] = {weights_[2].value - before.value, weights_[2].derivative - before.derivative};
    }
  }

  Curve operator()(const double* coefficients) const {
    Curve total{0, 0};
    for (int index = std::max(first_, 0); index < std::min(first_ + 4, count_); ++index) {
      total.value += coefficients[index] * weights_[index - first_].value;
      total.derivative += coefficients[index] * weights_[index - first_].derivative;
    }
    return total;
  }

  template <class Number>
  void add_to(Number* sums, double factor = 1) const {
    for (int index = std::max(first_, 0); index < std::min(first_ + 4, count_); ++index)
      sums[index] += Number(factor * weights_[index - first_].value);
  }

 private:
  int count_, first_;
  Curve weights_[4];
};

}  // namespace potfit
