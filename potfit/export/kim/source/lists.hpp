// The simulator's neighbor lists, and the check that they hold all neighbors.
#pragma once

#include <algorithm>
#include <stdexcept>

#include "interface.h"
#include "kim_api.hpp"
#include "simd.hpp"

namespace potfit {

struct Lists {
  explicit Lists(const void* own) : arguments(own) {}

  static int of(void* context, int atom, const int32_t** others) {
    Lists& lists = *static_cast<Lists*>(context);
    int count = 0;
    lists.failed |= lists.get(lists.arguments, 0, atom, &count, others) != 0;
    return lists.failed ? 0 : count;
  }

  const void* arguments;
  bool failed = false;
  int (*get)(const void*, int, int, int*, const int**) =
      kim::function<int, const void*, int, int, int*, const int**>(
          "ModelComputeArguments_GetNeighborList");
};

inline double squared_distance(const PotfitStructure& structure, Index first, Index second) {
  const double *a = structure.positions + 3 * first, *b = structure.positions + 3 * second;
  return (a[0] - b[0]) * (a[0] - b[0]) + (a[1] - b[1]) * (a[1] - b[1]) +
         (a[2] - b[2]) * (a[2] - b[2]);
}

// LAMMPS leaves bonded pairs out of its lists unless it is told not to, and a model cannot ask.
// So each call compares a few atoms' lists with all atoms, and the first call compares many.
class ListCheck {
 public:
  void run(const PotfitStructure& structure, double cutoff) {
    Index left =
        next_ ? kAtomsPerCall : std::max(kAtomsPerCall, kFirstPairs / (structure.atoms + 1));
    for (Index tried = 0; tried < structure.atoms && left > 0; ++tried) {
      const int atom = int(next_++ % structure.atoms);
      if (!structure.counted[atom]) continue;
      compare(structure, atom, 0.99 * cutoff * cutoff);
      --left;
    }
  }

 private:
  static constexpr Index kAtomsPerCall = 4, kFirstPairs = 50'000'000;
  static constexpr double kListed = 10;  // In angstrom. Only so near atoms are asked.

  void compare(const PotfitStructure& structure, int atom, double limit) const {
    for (int other = 0; other < structure.atoms; ++other) {
      if (other == atom || !(squared_distance(structure, atom, other) < limit)) continue;
      if (lists(structure, atom, other)) continue;
      if (is_present(structure, atom) && is_present(structure, other))
        throw std::runtime_error(
            "a close pair is missing from the neighbor list, but the potential must see bonded "
            "neighbors too. Keep the special_bonds of potential.in, and exclude no pairs.");
    }
  }

  static bool lists(const PotfitStructure& structure, int atom, int other) {
    const int32_t* others = nullptr;
    const int count = structure.list(structure.context, atom, &others);
    return std::count(others, others + count, other);
  }

  // An atom that is in no list was taken out on purpose, as `fix gcmc` does it.
  static bool is_present(const PotfitStructure& structure, int atom) {
    for (int other = 0; other < structure.atoms; ++other)
      if (structure.counted[other] &&
          squared_distance(structure, atom, other) < kListed * kListed &&
          lists(structure, other, atom))
        return true;
    return false;
  }

  Index next_ = 0;
};

}  // namespace potfit
