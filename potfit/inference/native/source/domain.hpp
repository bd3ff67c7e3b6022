// Some counted atoms, the shells of atoms that their energies depend on, and the edges of both.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "interface.h"
#include "simd.hpp"

namespace potfit {

struct Edge {
  Real x, y, z, length;
  int other, species;  // Of the far atom, which is numbered as in the structure.
  int place;           // In the center's list of candidates.
};

struct Span {
  const Edge *first, *last;

  const Edge* begin() const { return first; }
  const Edge* end() const { return last; }
  int size() const { return int(last - first); }
};

// A row is an atom with its edges, which are ordered by species. The counted atoms come first.
// A large structure is taken one domain after another, which bounds the memory.
class Domain {
 public:
  Domain(double cutoff, int layers) : cutoff_(cutoff), ends_(layers) {}

  void start(const PotfitStructure& structure) {
    structure_ = &structure;
    row_of_.assign(structure.atoms, -1);
    waiting_.assign(structure.atoms, 1);
    if (structure.counted) std::copy_n(structure.counted, structure.atoms, waiting_.begin());
    atoms_.clear();
    next_seed_ = 0;
  }

  // Takes up to `most` atoms that were not counted yet. False if there are none left.
  bool advance(int most) {
    for (int atom : atoms_) row_of_[atom] = -1;
    atoms_.clear();
    edges_.clear();
    starts_.assign(1, 0);
    for (int row = 0; row < rows() || (rows() < most && take_seed()); ++row) {
      list_edges(row);
      // Growing along the edges keeps a domain compact, whatever the order of the atoms.
      if (structure_->atoms <= most) continue;
      for (const Edge& edge : edges(row))
        if (waiting_[edge.other] && rows() < most) take(edge.other);
    }
    for (int atom : atoms_) waiting_[atom] = 0;
    ends_[0] = rows();
    Index inner_edges = 0;
    for (std::size_t shell = 1; shell < ends_.size(); ++shell) {
      for (; inner_edges < Index(edges_.size()); ++inner_edges)
        if (row_of_[edges_[inner_edges].other] < 0) add_row(edges_[inner_edges].other);
      for (int row = ends_[shell - 1]; row < rows(); ++row) list_edges(row);
      ends_[shell] = rows();
    }
    return rows() > 0;
  }

  int rows() const { return int(atoms_.size()); }
  // The rows that are at most so many edges from a counted atom.
  int rows_within(int shell) const { return ends_[shell]; }
  int atom(int row) const { return atoms_[row]; }
  int row_of(int atom) const { return row_of_[atom]; }
  int species(int row) const { return structure_->species[atoms_[row]]; }
  Index first_edge(int row) const { return starts_[row]; }
  Span edges(int row) const {
    return {edges_.data() + starts_[row], edges_.data() + starts_[row + 1]};
  }

 private:
  void add_row(int atom) {
    row_of_[atom] = rows();
    atoms_.push_back(atom);
  }

  void take(int atom) {
    waiting_[atom] = 0;
    add_row(atom);
  }

  bool take_seed() {
    while (next_seed_ < structure_->atoms && !waiting_[next_seed_]) ++next_seed_;
    if (next_seed_ == structure_->atoms) return false;
    take(next_seed_);
    return true;
  }

  void list_edges(int row) {
    const PotfitStructure from = *structure_;
    const Index center = atoms_[row], start = from.list ? 0 : from.starts[center];
    const int32_t* others = from.others + start;
    const int count = from.list ? from.list(from.context, int(center), &others)
                                : int(from.starts[center + 1] - start);
    const double limit = cutoff_ * cutoff_;
    candidates_.resize(std::max<std::size_t>(count + 1, candidates_.size()));
    Edge* next = candidates_.data();
    for (int place = 0; place < count; ++place) {
      const Index other = others[place];
      double x = 0, y = 0, z = 0;
      if (const double* positions = from.positions) {
        x = positions[3 * other] - positions[3 * center];
        y = positions[3 * other + 1] - positions[3 * center + 1];
        z = positions[3 * other + 2] - positions[3 * center + 2];
      }
      if (from.offsets) {
        const double *offset = from.offsets + 3 * (start + place), *cell = from.cell;
        x += offset[0] * cell[0] + offset[1] * cell[3] + offset[2] * cell[6];
        y += offset[0] * cell[1] + offset[1] * cell[4] + offset[2] * cell[7];
        z += offset[0] * cell[2] + offset[1] * cell[5] + offset[2] * cell[8];
      }
      const double square = x * x + y * y + z * z;
      // A NaN stays, so that it shows in the results.
      if (square >= limit) continue;
      *next++ = {Real(x),    Real(y), Real(z), std::sqrt(Real(square)), int(other),
                 from.species[other], place};
    }
    const auto by_species = [](const Edge& a, const Edge& b) { return a.species < b.species; };
    if (!std::is_sorted(candidates_.data(), next, by_species))
      std::sort(candidates_.data(), next, by_species);
    edges_.insert(edges_.end(), candidates_.data(), next);
    starts_.push_back(Index(edges_.size()));
  }

  double cutoff_;
  const PotfitStructure* structure_ = nullptr;
  std::vector<int> ends_, atoms_, row_of_, waiting_;
  std::vector<Index> starts_;
  std::vector<Edge> edges_, candidates_;
  int next_seed_ = 0;
};

}  // namespace potfit
