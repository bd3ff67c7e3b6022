// `PairSpline`, and `EAM`, which adds an embedding energy to it.
#pragma once

#include "curves.hpp"
#include "term.hpp"

namespace potfit {

class Splines : public Term {
 public:
  explicit Splines(Reader& reader)
      : cutoff_(reader.number()),
        starts_(reader.array()),
        closest_(reader.array()),
        pairs_(reader.array()),
        roots_(reader.array()),
        embedding_(reader.array()),
        highest_density_(reader.number()),
        saturation_(reader.number()) {}

  int features() const override { return pair_features() + embedding_.columns; }

  void add(const Domain& domain, const Tally& tally, int threads) override {
    in_parallel(threads, domain.rows_within(0), [&](int, int begin, int end) {
      for (int row = begin; row < end; ++row) {
        add_pairs(domain, tally, row);
        if (embedding_.columns) add_embedding(domain, tally, row);
      }
    });
  }

 private:
  int pair_features() const { return pairs_.rows * pairs_.columns; }

  // From 0 at the pair's first knot to 1 at the cutoff.
  Curve place_of(int own, const Edge& edge) const {
    const double start = starts_.row(0, own)[edge.species];
    const Curve seen = held_apart(edge.length, closest_.row(0, own)[edge.species]);
    return {(seen.value - start) / (cutoff_ - start), seen.derivative / (cutoff_ - start)};
  }

  void add_pairs(const Domain& domain, const Tally& tally, int row) const {
    const int own = domain.species(row), knots = pairs_.columns;
    Index index = domain.first_edge(row);
    for (const Edge& edge : domain.edges(row)) {
      const Curve place = place_of(own, edge);
      const SplineBasis basis(place.value * (knots + 1), knots);
      const Curve energy = basis(pairs_.row(own, edge.species));
      tally.energies[row] += energy.value / 2;
      tally.add_along(index++, edge, energy.derivative * place.derivative * (knots + 1) / 2);
      basis.add_to(tally.features[row] + edge.species * knots);
    }
  }

  Curve density_of(int own, const Edge& edge) const {
    const int knots = roots_.columns;
    const Curve place = place_of(own, edge);
    const Curve root = SplineBasis(place.value * (knots + 1), knots)(roots_.row(own, edge.species));
    return {root.value * root.value,
            2 * root.value * root.derivative * place.derivative * (knots + 1)};
  }

  void add_embedding(const Domain& domain, const Tally& tally, int row) const {
    const int own = domain.species(row), knots = embedding_.columns, intervals = knots - 2;
    double density = 0;
    for (const Edge& edge : domain.edges(row)) density += density_of(own, edge).value;
    const double room = std::max(1 - density / highest_density_, 0.0);
    const double power = std::pow(room, saturation_ - 1);
    const SplineBasis basis(intervals * (1 - power * room), knots), alone(0, knots);
    const Curve energy = basis(embedding_.row(0, own));
    tally.energies[row] += energy.value - alone(embedding_.row(0, own)).value;
    basis.add_to(tally.features[row] + pair_features());
    alone.add_to(tally.features[row] + pair_features(), -1);

    const double by_density =
        energy.derivative * intervals * saturation_ * power / highest_density_;
    Index index = domain.first_edge(row);
    for (const Edge& edge : domain.edges(row))
      tally.add_along(index++, edge, by_density * density_of(own, edge).derivative);
  }

  double cutoff_;
  Array starts_, closest_;  // (elements, elements)
  Array pairs_, roots_;     // (elements, elements, knots), the second of the densities.
  Array embedding_;         // (elements, knots), with no knots in a mere pair potential.
  double highest_density_, saturation_;
};

}  // namespace potfit
