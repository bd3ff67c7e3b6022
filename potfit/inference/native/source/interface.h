// The functions of the compiled engine. engine.py and the KIM model call them.
// Lengths are in angstrom and energies in eV.
#pragma once

#include <stdint.h>

#define POTFIT_EXPORT __attribute__((visibility("default")))

// The candidates for each atom's neighbors. The engine keeps those within its cutoff.
struct PotfitStructure {
  int64_t atoms;
  const int32_t* species;  // (atoms)
  const int32_t* counted;  // (atoms) whether an atom's energy counts, or null if all do.
  // A pair's vector is the difference of the positions, plus its offset times the cell.
  const double* positions;  // (atoms, 3), or null for zeros.
  const double* offsets;    // (pairs, 3), or null for zeros.
  const double* cell;       // (3, 3)
  // Either the lists of all atoms in a row,
  const int64_t* starts;  // (atoms + 1)
  const int32_t* others;  // (pairs)
  // or a function that points to one atom's list and returns its length.
  int (*list)(void* context, int atom, const int32_t** others);
  void* context;
};

// The engine adds to these arrays, and skips those that are null.
struct PotfitResults {
  // Whether the next three have a leading axis of members, in the place of their mean.
  int64_t by_member;
  double* energies;   // (atoms)
  double* forces;     // (atoms, 3)
  double* virials;    // (atoms, 6) derivatives by strain, as xx yy zz yz xz xy.
  double* gradients;  // (pairs, 3) of the mean energy by each vector. They need `starts`.
  // These are the first member's, for the counted atoms. estimator.py defines them.
  void* features;      // (atoms, features) reals.
  double* distances;   // (atoms) from the training atoms.
  double* loneliness;  // (atoms)
  double shortest;     // The shortest distance between two atoms, or else the cutoff.
};

extern "C" {
// These give null and false if the parameters are damaged or the memory is used up.
void* potfit_create(const double* parameters, int64_t count);
bool potfit_compute(void* engine, const PotfitStructure*, PotfitResults*, int threads);
void potfit_destroy(void* engine);
}
