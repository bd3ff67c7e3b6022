// The engine: the terms of each member, run on one domain after another.
#include <exception>
#include <memory>
#include <vector>

#include "ace.hpp"
#include "interface.h"
#include "network.hpp"
#include "pairs.hpp"
#include "splines.hpp"
#include "uncertainty.hpp"

namespace potfit {
namespace {

// Each thread holds a gradient for all atoms of a domain, so more threads take smaller domains.
constexpr int kDomainAtoms = 1 << 19;
// For fewer atoms, starting a thread costs more than it saves.
constexpr int kAtomsPerThread = 16;

Term* read_term(Reader& reader) {
  // parameters.py has the same order.
  switch (reader.integer()) {
    case 0:
      return new Network(reader);
    case 1:
      return new Core(reader);
    case 2:
      return new PairTable(reader);
    case 3:
      return new Splines(reader);
    case 4:
      return new Ace(reader);
    default:
      throw DamagedParameters();
  }
}

struct Member {
  explicit Member(Reader& reader) : constants(reader.array()) {
    for (int left = reader.integer(); left > 0; --left) terms.emplace_back(read_term(reader));
  }

  Array constants;  // (elements), added to each atom's energy.
  std::vector<std::unique_ptr<Term>> terms;
};

class Engine {
 public:
  Engine(const double* parameters, Index count)
      : parameters_(parameters, parameters + count),
        reader_(parameters_.data(), parameters_.data() + count),
        cutoff_(reader_.number()),
        domain_(cutoff_, reader_.integer()),
        uncertainty_(reader_, cutoff_) {
    for (int left = reader_.integer(); left > 0; --left) members_.emplace_back(reader_);
    for (const auto& term : members_[0].terms) feature_count_ += term->features();
  }

  void compute(const PotfitStructure& structure, PotfitResults& results, int most_threads) {
    results.shortest = cutoff_;
    domain_.start(structure);
    if (results.distances) uncertainty_.start(structure.atoms);
    while (domain_.advance(kDomainAtoms / (2 + most_threads))) {
      const int threads = std::clamp(domain_.rows_within(0) / kAtomsPerThread, 1, most_threads);
      for (std::size_t member = 0; member < members_.size(); ++member) {
        run(members_[member], threads);
        add_to_atoms(structure, results, member);
        if (member) continue;
        if (results.features) copy_features(static_cast<Real*>(results.features));
        if (results.distances) uncertainty_.add(domain_, features_, threads, results.loneliness);
      }
    }
    if (results.distances) uncertainty_.finish(results.distances);
  }

 private:
  void run(Member& member, int threads) {
    const Index rows = domain_.rows_within(0), values = 3 * domain_.first_edge(domain_.rows());
    energies_.assign(rows, 0);
    gradients_.reshape(1, values);
    features_.reshape(rows, feature_count_);
    clear(gradients_[0], values);
    clear(features_[0], rows * padded(feature_count_));
    Tally tally{energies_.data(), gradients_[0], features_};
    for (const auto& term : member.terms) {
      term->add(domain_, tally, threads);
      tally.features = tally.features.from(0, term->features());
    }
  }

  void copy_features(Real* out) const {
    for (int row = 0; row < domain_.rows_within(0); ++row)
      std::copy_n(features_[row], feature_count_, out + Index(domain_.atom(row)) * feature_count_);
  }

  // An edge's vector grows with its neighbor's position, and shrinks with its center's.
  void add_to_atoms(const PotfitStructure& structure, PotfitResults& results, Index member) const {
    const double mean = 1 / double(members_.size()), weight = results.by_member ? 1 : mean;
    const Index first = results.by_member ? member * structure.atoms : 0;
    const Real* gradient = gradients_[0];
    Real shortest = Real(results.shortest);
    for (int row = 0; row < domain_.rows(); ++row) {
      const Index atom = domain_.atom(row);
      if (results.energies && row < domain_.rows_within(0))
        results.energies[first + atom] +=
            weight * (energies_[row] + members_[member].constants[domain_.species(row)]);
      double pull[3] = {}, virial[6] = {};
      for (const Edge& edge : domain_.edges(row)) {
        const double x = gradient[0], y = gradient[1], z = gradient[2];
        gradient += 3;
        shortest = std::min(shortest, edge.length);
        add(pull, 1, {x, y, z});
        if (results.forces) add(results.forces + 3 * (first + edge.other), -weight, {x, y, z});
        if (results.gradients)
          add(results.gradients + 3 * (structure.starts[atom] + edge.place), mean, {x, y, z});
        if (results.virials)
          add(virial, 1,
              {x * edge.x, y * edge.y, z * edge.z, (y * edge.z + z * edge.y) / 2,
               (x * edge.z + z * edge.x) / 2, (x * edge.y + y * edge.x) / 2});
      }
      if (results.forces) add(results.forces + 3 * (first + atom), weight, pull);
      if (results.virials) add(results.virials + 6 * (first + atom), weight, virial);
    }
    results.shortest = shortest;
  }

  template <int kSize>
  static void add(double* out, double factor, const double (&values)[kSize]) {
#pragma GCC unroll 6
    for (int index = 0; index < kSize; ++index) out[index] += factor * values[index];
  }

  std::vector<double> parameters_;
  Reader reader_;
  double cutoff_;
  Domain domain_;
  Uncertainty uncertainty_;
  std::vector<Member> members_;
  int feature_count_ = 0;
  std::vector<double> energies_;
  Matrix gradients_, features_;
};

}  // namespace
}  // namespace potfit

POTFIT_EXPORT void* potfit_create(const double* parameters, int64_t count) {
  try {
    return new potfit::Engine(parameters, count);
  } catch (...) {
    return nullptr;
  }
}

POTFIT_EXPORT bool potfit_compute(void* engine, const PotfitStructure* structure,
                                  PotfitResults* results, int threads) {
  try {
    static_cast<potfit::Engine*>(engine)->compute(*structure, *results, threads);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

POTFIT_EXPORT void potfit_destroy(void* engine) { delete static_cast<potfit::Engine*>(engine); }
