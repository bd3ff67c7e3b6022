// Sums over pairs that have no features: the ZBL core, and any other as a table.
#pragma once

#include "curves.hpp"
#include "term.hpp"

namespace potfit {

class PairTerm : public Term {
 public:
  explicit PairTerm(Reader& reader) : ranges_(reader.array()) {}

  void add(const Domain& domain, const Tally& tally, int) override {
    for (int row = 0; row < domain.rows_within(0); ++row) {
      const int first_pair = domain.species(row) * ranges_.columns;
      Index index = domain.first_edge(row);
      for (const Edge& edge : domain.edges(row)) {
        if (const int pair = first_pair + edge.species; !(edge.length >= ranges_[pair])) {
          const Curve energy = pair_energy(pair, edge.length);
          tally.energies[row] += energy.value / 2;
          tally.add_along(index, edge, energy.derivative / 2);
        }
        ++index;
      }
    }
  }

 protected:
  virtual Curve pair_energy(int pair, double distance) const = 0;

  Array ranges_;  // (elements, elements), from which on the energy is zero.
};

class Core : public PairTerm {
 public:
  explicit Core(Reader& reader)
      : PairTerm(reader),
        widths_(reader.array()),
        factors_(reader.array()),
        inverse_lengths_(reader.array()),
        screening_(reader.array()) {}

 private:
  Curve pair_energy(int pair, double distance) const override {
    Curve repulsion{0, 0};
    for (int term = 0; term < screening_.rows; ++term) {
      const double decay = screening_.row(0, term)[1] * inverse_lengths_[pair];
      const double part =
          factors_[pair] * screening_.row(0, term)[0] * std::exp(-decay * distance) / distance;
      repulsion.value += part;
      repulsion.derivative -= part * (decay + 1 / distance);
    }
    const Curve share = smooth_step((ranges_[pair] - distance) / widths_[pair]);
    return {share.value * repulsion.value, share.value * repulsion.derivative -
                                               share.derivative / widths_[pair] * repulsion.value};
  }

  Array widths_, factors_, inverse_lengths_;  // (elements, elements)
  Array screening_;                           // (terms, 2) weights and decays.
};

// Cubic Hermite interpolation in the logarithm of the distance, which suits a steep wall.
class PairTable : public PairTerm {
 public:
  explicit PairTable(Reader& reader)
      : PairTerm(reader),
        start_(reader.number()),
        step_(reader.number()),
        points_(reader.array()) {}

 private:
  Curve pair_energy(int pair, double distance) const override {
    const double place = std::log(distance / start_) / step_;
    const int interval = place > 0 ? int(std::min(place, points_.rows - 2.0)) : 0;
    const double *left = points_.row(pair, interval), *right = left + 2, t = place - interval;
    const double rise = right[0] - left[0];
    const double second = 3 * rise - 2 * left[1] - right[1], third = left[1] + right[1] - 2 * rise;
    return {left[0] + t * (left[1] + t * (second + t * third)),
            (left[1] + t * (2 * second + 3 * t * third)) / (step_ * distance)};
  }

  double start_, step_;
  Array points_;  // (pairs, points, 2) energies, and their derivatives by the place.
};

}  // namespace potfit
