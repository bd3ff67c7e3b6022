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
  struct Offset {
    double x, y, z;

    double square() const { return x * x + y * y + z * z; }
  };

  __attribute__((always_inline)) static Offset offset_of(const PotfitStructure& from, Index center,
                                                         Index other, Index pair) {
    Offset to{0, 0, 0};
    if (from.positions) {
      const double *near = from.positions + 3 * center, *far = from.positions + 3 * other;
      to = {far[0] - near[0], far[1] - near[1], far[2] - near[2]};
    }
    if (from.offsets) {
      const double *steps = from.offsets + 3 * pair, *cell = from.cell;
      to.x += steps[0] * cell[0] + steps[1] * cell[3] + steps[2] * cell[6];
      to.y += steps[0] * cell[1] + steps[1] * cell[4] + steps[2] * cell[7];
      to.z += steps[0] * cell[2] + steps[1] * cell[5] + steps[2] * cell[8];
    }
    return to;
  }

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
    const PotfitStructure& from = *structure_;
    const Index center = atoms_[row], start = from.list ? 0 : from.starts[center];
    const int32_t* others = from.others + start;
    const int count = from.list ? from.list(from.context, int(center), &others)
                                : int(from.starts[center + 1] - start);
    places_.resize(std::max<std::size_t>(count + 1, places_.size()));
    // Most candidates of a long list are too far, in no order that a branch could foresee.
    int kept = 0, *places = places_.data();
    const double limit = cutoff_ * cutoff_;
    for (int place = 0; place < count; ++place) {
      places[kept] = place;
      // A NaN stays, so that it shows in the results.
      kept += !(offset_of(from, center, others[place], start + place).square() >= limit);
    }
    const std::size_t before = edges_.size();
    edges_.resize(before + kept);
    Edge *first = edges_.data() + before, *next = first;
    for (int index = 0; index < kept; ++index) {
      const int place = places[index], other = others[place];
      const Offset to = offset_of(from, center, other, start + place);
      *next++ = {Real(to.x), Real(to.y),          Real(to.z), std::sqrt(Real(to.square())),
                 other,      from.species[other], place};
    }
    const auto by_species = [](const Edge& a, const Edge& b) { return a.species < b.species; };
    if (!std::is_sorted(first, next, by_species)) std::sort(first, next, by_species);
    starts_.push_back(Index(edges_.size()));
  }

  double cutoff_;
  const PotfitStructure* structure_ = nullptr;
  std::vector<int> ends_, atoms_, row_of_, waiting_, places_;
  std::vector<Index> starts_;
  std::vector<Edge> edges_;
  int next_seed_ = 0;
};

}  // namespace potfit
