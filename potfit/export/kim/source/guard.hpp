// Reports the first atom whose force is too uncertain, or stops the run there.
// export/guard.py does the same where a potential runs through Python.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

#include "lists.hpp"
#include "reader.hpp"

namespace potfit {

class Guard {
 public:
  Guard(Reader& reader, const std::vector<std::string>& symbols, double reach)
      : symbols_(symbols),
        reach_(reach),
        factors_(reader.array()),
        exponent_(reader.number()),
        per_loneliness_(reader.number()),
        limit_(reader.number()),
        stops_(reader.integer()) {
    const char* text = std::getenv("POTFIT_MAX_UNCERTAINTY");
    if (!text || !*text) return;
    char* end = nullptr;
    limit_ = std::strtod(text, &end);
    stops_ = true;
    if (*end || !(limit_ > 0))
      throw std::runtime_error("POTFIT_MAX_UNCERTAINTY must be a positive force in eV/A, or inf.");
    if (is_on() && !factors_.size())
      throw std::runtime_error(
          "POTFIT_MAX_UNCERTAINTY is set, but this export has no uncertainty.");
  }

  bool is_on() const { return std::isfinite(limit_); }

  void inspect(const PotfitStructure& structure, const PotfitResults& results) {
    Index worst = -1;
    double largest = limit_;
    for (Index atom = 0; atom < structure.atoms; ++atom) {
      if (!structure.counted[atom]) continue;
      const double distance = std::max(results.distances[atom], 1e-12);
      const double own = std::max(factors_[structure.species[atom]] * std::pow(distance, exponent_),
                                  per_loneliness_ * results.loneliness[atom]);
      if (own <= largest) continue;
      largest = own;
      worst = atom;
    }
    if (worst < 0) return;
    const double* place = structure.positions + 3 * worst;
    char text[300];
    std::snprintf(text, sizeof text,
                  "the force on the %s atom at (%.2f, %.2f, %.2f) is uncertain by %.3g eV/A, above "
                  "the limit of %.3g. Do not trust the run from here on. ",
                  symbols_[structure.species[worst]].c_str(), place[0], place[1], place[2], largest,
                  limit_);
    const std::string message = text + save_surroundings(structure, worst, largest);
    if (stops_) throw std::runtime_error(message);
    std::fprintf(stderr, "WARNING: potfit: %s\n", message.c_str());
    limit_ = INFINITY;
  }

 private:
  // Into a new file, with the atom itself first. Returns a sentence that names it.
  std::string save_surroundings(const PotfitStructure& structure, Index center,
                                double uncertainty) const {
    std::string name = "uncertain.xyz";
    std::FILE* file;
    for (int number = 2; !(file = std::fopen(name.c_str(), "wx")); ++number) {
      if (errno != EEXIST) return "Its surroundings could not be written to " + name + ".";
      name = "uncertain_" + std::to_string(number) + ".xyz";
    }
    std::vector<Index> atoms{center};
    for (Index atom = 0; atom < structure.atoms; ++atom)
      if (atom != center && squared_distance(structure, center, atom) < reach_ * reach_)
        atoms.push_back(atom);
    std::fprintf(file,
                 "%zu\nProperties=species:S:1:pos:R:3 pbc=\"F F F\" center_uncertainty=%.6g\n",
                 atoms.size(), uncertainty);
    for (Index atom : atoms) {
      const double* place = structure.positions + 3 * atom;
      std::fprintf(file, "%s %.8f %.8f %.8f\n", symbols_[structure.species[atom]].c_str(), place[0],
                   place[1], place[2]);
    }
    return std::fclose(file) ? name + " could not be completed."
                             : "Its surroundings are in " + name + ".";
  }

  std::vector<std::string> symbols_;
  double reach_;
  Array factors_;  // (elements) eV/A at a distance of 1, or none without an uncertainty.
  double exponent_, per_loneliness_, limit_;
  bool stops_;
};

}  // namespace potfit
