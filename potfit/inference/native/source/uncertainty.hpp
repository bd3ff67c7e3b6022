// How far atoms are from those of training, and how lonely they are. estimator.py defines both.
#pragma once

#include <vector>

#include "term.hpp"

namespace potfit {

class Uncertainty {
 public:
  Uncertainty(Reader& reader, double cutoff)
      : cutoff_(cutoff),
        means_(reader.array()),
        matrices_(reader.array()),
        shortest_(reader.array()),
        least_(reader.array()) {}

  void start(Index atoms) { atoms_.assign(atoms, {}); }

  // `features` (counted rows, features) are used up.
  void add(const Domain& domain, Rows features, int threads, double* loneliness) {
    in_parallel(threads, domain.rows_within(0), [&](int, int begin, int end) {
      measure_variances(domain, features, begin, end);
      for (int row = begin; row < end; ++row)
        loneliness[domain.atom(row)] = loneliness_of(domain, row);
    });
    // Each atom hands its variance to its neighbors, which may belong to another domain.
    for (int row = 0; row < domain.rows_within(0); ++row) {
      Atom& own = atoms_[domain.atom(row)];
      for (const Edge& edge : domain.edges(row)) {
        const Real square = edge.length * edge.length;
        const double weight = 1 / (square * square);
        own.weights += weight;
        atoms_[edge.other].known_weights += weight;
        atoms_[edge.other].around += weight * own.variance;
      }
    }
  }

  // An atom's own variance stands in for those of the neighbors that are not counted.
  void finish(double* distances) const {
    for (const Atom& own : atoms_) {
      const double unknown = std::max(own.weights - own.known_weights, 0.0);
      const double around =
          own.weights > 0 ? (own.around + unknown * own.variance) / own.weights : own.variance;
      *distances++ = std::sqrt((own.variance + around) / 2);
    }
  }

 private:
  struct Atom {
    double variance, weights, known_weights, around;
  };

  void measure_variances(const Domain& domain, Rows features, int begin, int end) {
    Matrix coordinates;
    coordinates.reshape(kTileRows, matrices_.columns);
    for (int first = begin, row = begin; first < end; first = row) {
      const int species = domain.species(first);
      for (; row < std::min(end, first + kTileRows) && domain.species(row) == species; ++row)
        for (int c = 0; c < means_.columns; c += kLanes)
          at(features[row] + c) -= at(means_[0][species] + c);
      multiply(coordinates, features.from(first), matrices_[species], row - first,
               matrices_.columns, matrices_.rows);
      for (int atom = 0; atom < row - first; ++atom) {
        Vector squares{};
        for (int c = 0; c < matrices_.columns; c += kLanes)
          squares += at(coordinates[atom] + c) * at(coordinates[atom] + c);
        atoms_[domain.atom(first + atom)].variance = sum(squares);
      }
    }
  }

  double loneliness_of(const Domain& domain, int row) const {
    const double least = least_[domain.species(row)];
    double coordination = 0;
    for (const Edge& edge : domain.edges(row)) {
      if (coordination >= least) return 0;
      const double shortest = shortest_.row(0, domain.species(row))[edge.species];
      const double place = (edge.length - shortest) / (cutoff_ - shortest);
      const double nearness = std::max(1 - place * place, 0.0);
      coordination += nearness * nearness * nearness;
    }
    return coordination > 0 ? std::max(least - coordination, 0.0) / least : 0;
  }

  double cutoff_;
  Weights means_, matrices_;  // (elements, features) and (elements, features, directions)
  Array shortest_, least_;    // (elements, elements) and (elements)
  std::vector<Atom> atoms_;
};

}  // namespace potfit
