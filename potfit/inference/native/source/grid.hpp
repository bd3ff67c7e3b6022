// The product of two features as functions on the sphere, on a Lebedev grid.
//
// Each harmonic is even or odd under each of the three mirrors, which sorts the components into
// eight classes. A class is evaluated at the points of one octant only, and sums and differences
// then give the values at their mirror images. That takes a sixth of the arithmetic.
#pragma once

#include <vector>

#include "reader.hpp"

namespace potfit {

class Grid {
 public:
  explicit Grid(Reader& reader)
      : first_components_(reader.integers()),
        components_(reader.integers()),
        first_rows_(reader.integers()),
        values_(reader.array()),
        images_(reader.integers()),
        rows_(reader.integers()),
        weights_(reader.array()) {}

  int points() const { return first_rows_.back(); }

  // Features are (components, channels). `on_grid` (points, 2 × channels) is kept for `backward`,
  // and `scratch` is as large.
  void forward(Rows out, Rows left, Rows right, Rows on_grid, Rows scratch, int channels) const {
    // Factors that lie side by side go in one call.
    const bool adjacent = right.data == left.data + channels;
    evaluate(on_grid, left, adjacent ? 2 * channels : channels);
    if (!adjacent) evaluate(on_grid.from(0, channels), right, channels);
    pointwise<false>(on_grid, scratch, channels);
    project(out, scratch, channels, kReplace);
  }

  // Gives the gradients by the two factors.
  void backward(Rows by_left, Rows by_right, Rows by_out, Rows on_grid, Rows scratch, int channels,
                Mode mode) const {
    evaluate(scratch, by_out, channels);
    pointwise<true>(on_grid, scratch, channels);
    const bool adjacent = by_right.data == by_left.data + channels;
    project(by_left, scratch, adjacent ? 2 * channels : channels, mode);
    if (!adjacent) project(by_right, scratch.from(0, channels), channels, mode);
  }

 private:
  static constexpr int kClasses = 8;

  void evaluate(Rows out, Rows features, int channels) const {
    for (int kind = 0; kind < kClasses; ++kind)
      multiply(out.from(first_rows_[kind]), values_[0].from(first_rows_[kind]),
               features.from(first_components_[kind]), first_rows_[kind + 1] - first_rows_[kind],
               channels, components_[kind]);
  }

  void project(Rows out, Rows on_grid, int channels, Mode mode) const {
    for (int kind = 0; kind < kClasses; ++kind)
      multiply(out.from(first_components_[kind]), transposed(values_[0].from(first_rows_[kind])),
               on_grid.from(first_rows_[kind]), components_[kind], channels,
               first_rows_[kind + 1] - first_rows_[kind], mode);
  }

  // The Hadamard transform, from a point's classes to its images. It is its own transpose.
  template <int kImages>
  __attribute__((always_inline)) static void mirror(Vector (&values)[kImages]) {
#pragma GCC unroll 3
    for (int bit = 1; bit < kImages; bit *= 2) {
#pragma GCC unroll 8
      for (int image = 0; image < kImages; ++image) {
        if (image & bit) continue;
        const Vector even = values[image], odd = values[image | bit];
        values[image] = even + odd;
        values[image | bit] = even - odd;
      }
    }
  }

// The loops over a point's images must be unrolled, for its values to stay in registers.
#define POTFIT_EACH_IMAGE _Pragma("GCC unroll 8") for (int image = 0; image < kImages; ++image)

  template <int kImages, bool kBackward>
  static void at_point(const int* rows, Real weight, Rows on_grid, Rows scratch, int channels) {
    for (int channel = 0; channel < channels; channel += kLanes) {
      const Rows left = on_grid.from(0, channel), right = left.from(0, channels);
      const Rows first = scratch.from(0, channel), second = first.from(0, channels);
      Vector one[kImages], other[kImages];
      if constexpr (kBackward) {
        POTFIT_EACH_IMAGE one[image] = at(first[rows[image]]);
        mirror(one);
        POTFIT_EACH_IMAGE other[image] = one[image] * at(left[rows[image]]);
        mirror(other);
        POTFIT_EACH_IMAGE at(second[rows[image]]) = other[image];
        POTFIT_EACH_IMAGE one[image] *= weight * at(right[rows[image]]);
      } else {
        POTFIT_EACH_IMAGE other[image] = at(right[rows[image]]);
        mirror(other);
        POTFIT_EACH_IMAGE at(right[rows[image]]) = other[image];
        POTFIT_EACH_IMAGE one[image] = weight * at(left[rows[image]]);
        mirror(one);
        POTFIT_EACH_IMAGE at(left[rows[image]]) = one[image];
        POTFIT_EACH_IMAGE one[image] *= other[image];
      }
      mirror(one);
      POTFIT_EACH_IMAGE at(first[rows[image]]) = one[image];
    }
  }
#undef POTFIT_EACH_IMAGE

  template <bool kBackward>
  void pointwise(Rows on_grid, Rows scratch, int channels) const {
    const int* rows = rows_.data();
    for (std::size_t point = 0; point < images_.size(); rows += images_[point++]) {
      const auto kernel = images_[point] == 8   ? at_point<8, kBackward>
                          : images_[point] == 4 ? at_point<4, kBackward>
                                                : at_point<2, kBackward>;
      kernel(rows, Real(weights_[point]), on_grid, scratch, channels);
    }
  }

  // For each class, its components in a feature, and its rows on the grid.
  std::vector<int> first_components_, components_, first_rows_;
  Weights values_;  // (rows, components of the row's class)
  // For each point of the octant, its images, as many rows, and its weight.
  std::vector<int> images_, rows_;
  Array weights_;
};

}  // namespace potfit
