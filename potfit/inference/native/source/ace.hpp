// `ACE`: sparse polynomials of an atom's sums over its neighbors, for one atom in each lane.
#pragma once

#include "expansion.hpp"

namespace potfit {

class Ace : public Term {
 public:
  explicit Ace(Reader& reader)
      : cutoff_(Real(reader.number())),
        sphere_(reader),
        radial_(reader.array()),
        weights_(reader.array()),
        functions_(reader.integers()),
        coefficients_(reader.array()),
        factors_(reader.integers()) {}

  int features() const override { return weights_.columns; }

  void add(const Domain& domain, const Tally& tally, int threads) override {
    in_parallel(threads, domain.rows_within(0), [&](int, int begin, int end) {
      Scratch scratch;
      for (int row = begin; row < end; row += kLanes)
        add_block(domain, tally, scratch, row, std::min(kLanes, end - row));
    });
  }

 private:
  // Each product has four factors. The last of the sums is 1, and fills the shorter ones.
  static constexpr int kOrder = 4;

  struct Scratch {
    Expansion expansions[kLanes];
    Expansion::Gradients gradients;
    Matrix moments, sums, by_sums, weights, values;
  };

  // The waves of ace/basis.py, which are sin²(k arcsin(1 - r / cutoff)).
  void fill_waves(Expansion& expansion) const {
    for (int index = 0; index < expansion.width; index += kLanes) {
      const Vector scaled = expansion.lengths(index) / cutoff_;
      const Vector place = scaled > 1 ? filled(1) : scaled, step_sine = 1 - place;
      Vector step_cosine = place * (2 - place);
      for (int lane = 0; lane < kLanes; ++lane) step_cosine[lane] = std::sqrt(step_cosine[lane]);
      const Vector by_length = -2 / (cutoff_ * step_cosine);
      Vector sine = step_sine, cosine = step_cosine;
      for (int wave = 0; wave < radial_.rows; ++wave) {
        at(expansion.basis[wave] + index) = sine * sine;
        at(expansion.basis_derivatives[wave] + index) = Real(wave + 1) * by_length * sine * cosine;
        const Vector next = sine * step_cosine + cosine * step_sine;
        cosine = cosine * step_cosine - sine * step_sine;
        sine = next;
      }
    }
  }

  void add_block(const Domain& domain, const Tally& tally, Scratch& own, int first,
                 int atoms) const {
    const int elements = weights_.rows, count = sphere_.size() * radial_.columns;
    own.moments.reshape(sphere_.size(), radial_.columns);
    own.sums.reshape(count + 1, kLanes);
    own.weights.reshape(features(), kLanes);
    at(own.sums[count]) = filled(1);
    for (int atom = 0; atom < atoms; ++atom) {
      Expansion& expansion = own.expansions[atom];
      expansion.start(domain, first + atom, sphere_, radial_.rows, cutoff_);
      fill_waves(expansion);
      expansion.sum_moments(own.moments, sphere_.size(), radial_, elements);
      for (int index = 0; index < count; ++index) own.sums[index][atom] = own.moments[0][index];
      for (int function = 0; function < features(); ++function)
        own.weights[function][atom] = Real(weights_.row(0, expansion.own)[function]);
    }
    multiply_out(own, count);
    for (int atom = 0; atom < atoms; ++atom) {
      for (int function = 0; function < features(); ++function) {
        const Real value = tally.features[first + atom][function] = own.values[function][atom];
        tally.energies[first + atom] += double(value) * own.weights[function][atom];
      }
      for (int index = 0; index < count; ++index) own.moments[0][index] = own.by_sums[index][atom];
      const Expansion& expansion = own.expansions[atom];
      expansion.from_moments(own.gradients, own.moments, sphere_.size(), radial_, elements);
      expansion.add_to(tally, own.gradients, sphere_);
    }
  }

  // The values of the basis functions, and the gradient of the energy by the sums.
  void multiply_out(Scratch& own, int count) const {
    own.values.reshape(features(), kLanes);
    own.by_sums.reshape(count + 1, kLanes);
    clear(own.values[0], features() * kLanes);
    clear(own.by_sums[0], (count + 1) * kLanes);
    const Rows sums = own.sums, by_sums = own.by_sums, values = own.values, weights = own.weights;
    for (std::size_t term = 0; term < functions_.size(); ++term) {
      const int* factors = &factors_[kOrder * term];
      const Vector a = at(sums[factors[0]]), b = at(sums[factors[1]]);
      const Vector c = at(sums[factors[2]]), d = at(sums[factors[3]]);
      const Real coefficient = Real(coefficients_[term]);
      const Vector weight = coefficient * at(weights[functions_[term]]);
      const Vector by_front = weight * (c * d), by_back = weight * (a * b);
      at(values[functions_[term]]) += coefficient * (a * b) * (c * d);
      at(by_sums[factors[0]]) += by_front * b;
      at(by_sums[factors[1]]) += by_front * a;
      at(by_sums[factors[2]]) += by_back * d;
      at(by_sums[factors[3]]) += by_back * c;
    }
  }

  Real cutoff_;
  Harmonics sphere_;
  Weights radial_;              // (pairs, waves, elements × radial functions)
  Array weights_;               // (elements, basis functions)
  std::vector<int> functions_;  // (terms)
  Array coefficients_;          // (terms)
  std::vector<int> factors_;    // (terms, 4)
};

}  // namespace potfit
