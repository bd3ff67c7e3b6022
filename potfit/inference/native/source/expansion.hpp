// One atom's edges, expanded in radial functions and harmonics, and the way back to their vectors.
#pragma once

#include "harmonics.hpp"
#include "term.hpp"

namespace potfit {

// Most arrays have the edges in their columns, which are padded to whole vectors.
class Expansion {
 public:
  // The caller then fills `basis` and `basis_derivatives`, which get `functions` rows.
  void start(const Domain& domain, int row, const Harmonics& sphere, int functions, Real cutoff) {
    edges = domain.edges(row);
    count = edges.size();
    width = int(padded(count));
    own = domain.species(row);
    first_edge_ = domain.first_edge(row);
    geometry_.reshape(4, width);
    harmonics.reshape(sphere.size(), width);
    basis.reshape(functions, width);
    basis_derivatives.reshape(functions, width);
    const Rows geometry = geometry_;
    for (int index = 0; index < width; ++index) {
      const Edge edge = index < count ? edges.first[index] : Edge{cutoff, 0, 0, cutoff, 0, 0, 0};
      geometry[0][index] = edge.x;
      geometry[1][index] = edge.y;
      geometry[2][index] = edge.z;
      geometry[3][index] = edge.length;
    }
    for (int index = 0; index < width; index += kLanes) {
      const Vector inverse = 1 / lengths(index);
      for (int axis = 0; axis < 3; ++axis) at(geometry[axis] + index) *= inverse;
      sphere.evaluate(harmonics.from(0, index), along(0, index), along(1, index), along(2, index));
    }
  }

  Vector lengths(int index) const { return at(geometry_[3] + index); }

  // (edges, columns) from `source`, which is the basis or its derivatives. `weights` has a matrix
  // (functions, columns) for each pair of the elements.
  void mix(Matrix& out, const Matrix& source, const Weights& weights, int elements) const {
    out.reshape(count, weights.columns);
    for (int begin = 0, end = 0; begin < count; begin = end) {
      const int species = edges.first[begin].species;
      while (end < count && edges.first[end].species == species) ++end;
      multiply(out.from(begin), transposed(source.from(0, begin)),
               weights[own * elements + species], end - begin, weights.columns, weights.rows);
    }
  }

  // (components, columns), the sums over the edges of each harmonic times each mixed function.
  void sum_moments(Rows out, int components, const Weights& weights, int elements) {
    mix(mixed, basis, weights, elements);
    multiply(out, harmonics, mixed, components, weights.columns, count);
  }

  // Gradients of the energy by the harmonics (components, edges) and by the lengths (1, edges).
  struct Gradients {
    Matrix by_harmonics, by_lengths, mixed_derivatives, by_mixed, mixed_by_edge;

    void start(const Expansion& expansion, int components) {
      by_harmonics.reshape(components, expansion.width);
      by_lengths.reshape(1, expansion.width);
    }
  };

  // The reverse of `sum_moments`.
  void from_moments(Gradients& out, Rows by_moments, int components, const Weights& weights,
                    int elements) const {
    const int columns = weights.columns;
    out.start(*this, components);
    mix(out.mixed_derivatives, basis_derivatives, weights, elements);
    out.by_mixed.reshape(count, columns);
    multiply(out.by_mixed, transposed(harmonics), by_moments, count, columns, components);
    out.mixed_by_edge.reshape(columns, width);
    const Rows by_edge = out.mixed_by_edge;
    for (int index = 0; index < count; ++index) {
      const Real *by_mixed = out.by_mixed[index], *derivatives = out.mixed_derivatives[index];
      Vector total{};
      for (int column = 0; column < columns; column += kLanes)
        total += at(by_mixed + column) * at(derivatives + column);
      out.by_lengths[0][index] = sum(total);
      const Real* values = mixed[index];
      for (int column = 0; column < columns; ++column) by_edge[column][index] = values[column];
    }
    multiply(out.by_harmonics, by_moments, by_edge, components, width, columns);
  }

  void add_to(const Tally& tally, const Gradients& gradients, const Harmonics& sphere) const {
    for (int index = 0; index < width; index += kLanes) {
      const Vector unit[3] = {along(0, index), along(1, index), along(2, index)};
      Vector turning[3];
      sphere.backward(turning, gradients.by_harmonics.from(0, index), unit[0], unit[1], unit[2]);
      const Vector inverse = 1 / lengths(index), stretching = at(gradients.by_lengths[0] + index);
      const Vector radial = turning[0] * unit[0] + turning[1] * unit[1] + turning[2] * unit[2];
      for (int axis = 0; axis < 3; ++axis)
        turning[axis] = (turning[axis] - radial * unit[axis]) * inverse + stretching * unit[axis];
      Real* out = tally.gradients + 3 * (first_edge_ + index);
      for (int lane = 0; lane < std::min(kLanes, count - index); ++lane)
        for (int axis = 0; axis < 3; ++axis) out[3 * lane + axis] += turning[axis][lane];
    }
  }

  Span edges{};
  int count = 0, width = 0, own = 0;
  Matrix harmonics, basis, basis_derivatives, mixed;

 private:
  Vector along(int axis, int index) const { return at(geometry_[axis] + index); }

  Matrix geometry_;  // The unit vectors' x, y and z, and the lengths.
  Index first_edge_ = 0;
};

}  // namespace potfit
