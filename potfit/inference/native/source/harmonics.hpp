// Real spherical harmonics, as in sphere.py, for one edge in each lane.
#pragma once

#include <vector>

#include "reader.hpp"

namespace potfit {

class Harmonics {
 public:
  explicit Harmonics(Reader& reader)
      : degrees(reader.integers()),
        places_(reader.integers()),
        norms_(reader.array()),
        max_degree_(norms_.rows - 1) {
    for (int degree = 0; degree <= max_degree_; ++degree) {
      for (int order = 0; order < degree; ++order) {
        rise_[degree][order] = Real(2 * degree - 1) / Real(degree - order);
        fall_[degree][order] = Real(degree + order - 1) / Real(degree - order);
      }
    }
  }

  int size() const { return int(degrees.size()); }

  // `out` is (components, lanes), and the directions are unit vectors.
  void evaluate(Rows out, Vector x, Vector y, Vector z) const {
    Parts parts;
    expand(parts, x, y, z);
    for (int degree = 0; degree <= max_degree_; ++degree) {
      const int* places = &places_[degree * degree + degree];
      for (int order = 0; order <= degree; ++order) {
        const Vector polar = norm(degree, order) * parts.legendre[degree][order];
        at(out[places[-order]]) = polar * parts.sines[order];
        at(out[places[order]]) = polar * parts.cosines[order];
      }
    }
  }

  // From a gradient by the harmonics to that by x, y and z, as if these were free of each other.
  void backward(Vector* out, Rows gradients, Vector x, Vector y, Vector z) const {
    Parts parts;
    expand(parts, x, y, z);
    Vector by_x{}, by_y{}, by_z{};
    for (int order = 0; order <= max_degree_; ++order) {
      Vector by_cosine{}, by_sine{};
      for (int degree = order; degree <= max_degree_; ++degree) {
        const int* places = &places_[degree * degree + degree];
        const Vector even = norm(degree, order) * at(gradients[places[order]]);
        const Vector odd = norm(degree, order) * at(gradients[places[-order]]);
        by_cosine += even * parts.legendre[degree][order];
        by_sine += odd * parts.legendre[degree][order];
        // The derivative of one of these polynomials is that of the next order.
        if (order < degree)
          by_z += (even * parts.cosines[order] + odd * parts.sines[order]) *
                  parts.legendre[degree][order + 1];
      }
      if (order == 0) continue;
      const Vector cosine = parts.cosines[order - 1], sine = parts.sines[order - 1];
      by_x += Real(order) * (by_cosine * cosine + by_sine * sine);
      by_y += Real(order) * (by_sine * cosine - by_cosine * sine);
    }
    out[0] = by_x;
    out[1] = by_y;
    out[2] = by_z;
  }

  std::vector<int> degrees;  // Of each component, in the order in which they are stored.

 private:
  static constexpr int kDegrees = 7;

  // The associated Legendre functions, less the factor that the cosines and sines carry.
  struct Parts {
    Vector legendre[kDegrees][kDegrees], cosines[kDegrees], sines[kDegrees];
  };

  Real norm(int degree, int order) const { return Real(norms_.row(0, degree)[order]); }

  __attribute__((noinline)) void expand(Parts& parts, Vector x, Vector y, Vector z) const {
    Vector cosine = filled(1), sine{};
    Real diagonal = 1;
    for (int order = 0; order <= max_degree_; ++order) {
      parts.cosines[order] = cosine;
      parts.sines[order] = sine;
      cosine = x * cosine - y * sine;
      sine = x * sine + y * parts.cosines[order];
      Vector previous{}, present = parts.legendre[order][order] = filled(diagonal);
      for (int degree = order + 1; degree <= max_degree_; ++degree) {
        const Vector next = rise_[degree][order] * z * present - fall_[degree][order] * previous;
        previous = present;
        present = parts.legendre[degree][order] = next;
      }
      diagonal *= Real(2 * order + 1);
    }
  }

  std::vector<int> places_;  // Where each component is stored, in the order of l and m.
  Array norms_;              // (degrees, orders)
  int max_degree_;
  Real rise_[kDegrees][kDegrees] = {}, fall_[kDegrees][kDegrees] = {};
};

}  // namespace potfit
