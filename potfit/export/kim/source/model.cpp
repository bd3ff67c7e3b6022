// A KIM portable model around the engine. kim/writing.py writes what it reads.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "guard.hpp"
#include "kim_api.hpp"
#include "lists.hpp"
#include "loading.hpp"

namespace potfit {
namespace {

using kim::call;
using kim::constant;

std::vector<std::string> read_symbols(const Array& letters) {
  std::vector<std::string> symbols(letters.rows);
  for (Index index = 0; index < letters.size(); ++index)
    if (letters[index] != ' ') symbols[index / letters.columns] += char(letters[index]);
  return symbols;
}

// An MPI run has a rank on each core already, so there is one thread unless more are asked for.
int thread_count() {
  const char* wanted = std::getenv("OMP_NUM_THREADS");
  return wanted ? std::clamp(std::atoi(wanted), 1, 64) : 1;
}

class Model {
 public:
  Model()
      : parameters_(read_parameters()),
        reader_(parameters_.data(), parameters_.data() + parameters_.size()),
        cutoff_(reader_.number()),
        reach_(reader_.number()),
        skips_ghosts_(reach_ == cutoff_),
        symbols_(read_symbols(reader_.array())),
        guard_(reader_, symbols_, reach_),
        engine_(reader_.array()) {}

  void describe(void* create, kim::Name energy_unit) {
    const kim::Name length = constant("LENGTH_UNIT_A"), charge = constant("CHARGE_UNIT_e");
    const kim::Name temperature = constant("TEMPERATURE_UNIT_K"), time = constant("TIME_UNIT_ps");
    int failed = call("ModelCreate_ConvertUnit", length, constant("ENERGY_UNIT_eV"), charge,
                      temperature, time, length, energy_unit, charge, temperature, time, 0.0, 1.0,
                      0.0, 0.0, 0.0, &electronvolt_);
    failed |=
        call("ModelCreate_SetUnits", create, length, energy_unit, constant("CHARGE_UNIT_unused"),
             constant("TEMPERATURE_UNIT_unused"), constant("TIME_UNIT_unused"));
    failed |= call("ModelCreate_SetModelNumbering", create, constant("NUMBERING_zeroBased"));
    for (std::size_t species = 0; species < symbols_.size(); ++species)
      failed |=
          call("ModelCreate_SetSpeciesCode", create,
               call<kim::Name>("SpeciesName_FromString", symbols_[species].c_str()), int(species));
    call<void>("ModelCreate_SetInfluenceDistancePointer", create, &reach_);
    call<void>("ModelCreate_SetNeighborListPointers", create, 1, &cutoff_, &skips_ghosts_);
    if (failed) throw std::runtime_error("KIM refused the model. kim.log has the reason.");
  }

  void compute(const void* arguments) {
    Lists lists(arguments);
    PotfitStructure structure{};
    const Index atoms = structure.atoms = *kim::argument<int>(arguments, "numberOfParticles");
    structure.species = kim::argument<int>(arguments, "particleSpeciesCodes");
    structure.counted = kim::argument<int>(arguments, "particleContributing");
    structure.positions = kim::argument<double>(arguments, "coordinates");
    structure.list = Lists::of;
    structure.context = &lists;
    for (Index atom = 0; atom < atoms; ++atom)
      if (std::size_t(structure.species[atom]) >= symbols_.size())
        throw std::runtime_error("an atom has a species that the potential does not know.");
    list_check_.run(structure, cutoff_);

    double* virial = kim::argument<double>(arguments, "partialVirial");
    double* virials = kim::argument<double>(arguments, "partialParticleVirial");
    PotfitResults results{};
    results.energies = zeroed(energies_, atoms);
    results.forces = zeroed(forces_, 3 * atoms);
    if (virial || virials) results.virials = zeroed(virials_, 6 * atoms);
    if (guard_.is_on()) {
      results.distances = zeroed(distances_, atoms);
      results.loneliness = zeroed(loneliness_, atoms);
    }
    engine_.compute(structure, results, threads_);
    if (lists.failed) throw std::runtime_error("the simulator gave no neighbor list for an atom.");
    if (!all_finite(energies_) || !all_finite(forces_))
      throw std::runtime_error("an energy or force is not finite. Check for atoms that coincide.");
    if (guard_.is_on()) guard_.inspect(structure, results);

    hand_over(energies_, 1, kim::argument<double>(arguments, "partialParticleEnergy"),
              kim::argument<double>(arguments, "partialEnergy"));
    hand_over(forces_, 3, kim::argument<double>(arguments, "partialForces"), nullptr);
    hand_over(virials_, 6, virials, virial);
  }

 private:
  static double* zeroed(std::vector<double>& values, Index count) {
    values.assign(count, 0);
    return values.data();
  }

  static bool all_finite(const std::vector<double>& values) {
    return std::all_of(values.begin(), values.end(), [](double own) { return std::isfinite(own); });
  }

  // Values (atoms, width) and their sums (width), in the simulator's unit.
  void hand_over(const std::vector<double>& values, int width, double* each, double* total) const {
    for (std::size_t index = 0; each && index < values.size(); ++index)
      each[index] = electronvolt_ * values[index];
    for (int column = 0; total && column < width; ++column) {
      double own = 0;
      for (std::size_t index = column; index < values.size(); index += width) own += values[index];
      total[column] = electronvolt_ * own;
    }
  }

  std::vector<double> parameters_;
  Reader reader_;
  double cutoff_, reach_, electronvolt_ = 1;
  int skips_ghosts_, threads_ = thread_count();
  std::vector<std::string> symbols_;
  Guard guard_;
  LoadedEngine engine_;
  ListCheck list_check_;
  std::vector<double> energies_, forces_, virials_, distances_, loneliness_;
};

// KIM's own log goes only to a file, so failures are printed too.
template <class Work>
int reporting(const Work& work) {
  try {
    work();
    return 0;
  } catch (const DamagedParameters&) {
    std::fputs("ERROR: potfit: parameters.bin is damaged. Copy the whole export again.\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ERROR: potfit: %s\n", error.what());
  }
  return 1;
}

Model* model_of(const void* handle, const std::string& kind) {
  void* model = nullptr;
  call<void>(kind + "_GetModelBufferPointer", handle, &model);
  return static_cast<Model*>(model);
}

int create_arguments(const void*, void* create) {
  return reporting([&] {
    for (const char* name : {"Energy", "Forces", "ParticleEnergy", "Virial", "ParticleVirial"})
      call("ModelComputeArgumentsCreate_SetArgumentSupportStatus", create,
           constant(std::string("COMPUTE_ARGUMENT_NAME_partial") + name),
           constant("SUPPORT_STATUS_optional"));
  });
}

int destroy_arguments(const void*, void*) { return 0; }

int compute(const void* handle, const void* arguments) {
  return reporting([&] { model_of(handle, "ModelCompute")->compute(arguments); });
}

int destroy(void* handle) {
  return reporting([&] { delete model_of(handle, "ModelDestroy"); });
}

int create(void* handle, kim::Name length_unit, kim::Name energy_unit, kim::Name, kim::Name,
           kim::Name) {
  return reporting([&] {
    if (length_unit.id != constant("LENGTH_UNIT_A").id)
      throw std::runtime_error("this potential needs units metal or units real.");
    auto model = std::make_unique<Model>();
    model->describe(handle, energy_unit);
    const auto offer = [&](const std::string& name, auto routine) {
      call("ModelCreate_SetRoutinePointer", handle, constant("MODEL_ROUTINE_NAME_" + name),
           constant("LANGUAGE_NAME_c"), 1, reinterpret_cast<kim::Routine>(routine));
    };
    offer("ComputeArgumentsCreate", create_arguments);
    offer("ComputeArgumentsDestroy", destroy_arguments);
    offer("Compute", compute);
    offer("Destroy", destroy);
    call<void>("ModelCreate_SetModelBufferPointer", handle, static_cast<void*>(model.release()));
  });
}

const std::string kName = own_folder().substr(own_folder().rfind('/') + 1);

}  // namespace
}  // namespace potfit

extern "C" {
POTFIT_EXPORT int kim_shared_library_schema_version = 2;
POTFIT_EXPORT kim::Schema kim_shared_library_schema = {
    kim::constant("COLLECTION_ITEM_TYPE_portableModel"), potfit::kName.c_str(),
    kim::constant("LANGUAGE_NAME_c"), reinterpret_cast<kim::Routine>(potfit::create)};
}
