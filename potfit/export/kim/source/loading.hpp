// The files beside the model's library: its parameters, and the engine that suits the processor.
#pragma once

#include <dlfcn.h>

#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

#include "interface.h"
#include "reader.hpp"

namespace potfit {

inline std::string own_folder() {
  static const char anchor = 0;
  Dl_info found;
  const std::string path = dladdr(&anchor, &found) ? found.dli_fname : "";
  return path.substr(0, path.rfind('/'));
}

inline std::vector<double> read_parameters() {
  const std::string path = own_folder() + "/parameters.bin";
  std::FILE* file = std::fopen(path.c_str(), "rb");
  if (!file) throw std::runtime_error(path + " cannot be read. Copy the whole export again.");
  std::vector<double> values;
  for (double value; std::fread(&value, sizeof value, 1, file);) values.push_back(value);
  std::fclose(file);
  return values;
}

inline const char* instruction_set() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f")) return "avx512";
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return "avx2";
#endif
  return "basic";
}

class LoadedEngine {
 public:
  explicit LoadedEngine(const Array& parameters) {
    const std::string path = own_folder() + "/engine-" + instruction_set() + ".so";
    library_ = dlopen(path.c_str(), RTLD_NOW);
    if (!library_)
      throw std::runtime_error(std::string(dlerror()) + ". Run `sh build.sh` on this machine.");
    engine_ = find<decltype(potfit_create)>("potfit_create")(parameters.values, parameters.size());
    if (!engine_) throw DamagedParameters();
  }
  LoadedEngine(const LoadedEngine&) = delete;
  ~LoadedEngine() {
    find<decltype(potfit_destroy)>("potfit_destroy")(engine_);
    dlclose(library_);
  }

  void compute(const PotfitStructure& structure, PotfitResults& results, int threads) const {
    if (!find<decltype(potfit_compute)>("potfit_compute")(engine_, &structure, &results, threads))
      throw std::runtime_error("the memory is used up. Use more ranks, or fewer atoms.");
  }

 private:
  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(library_, name));
  }

  void *library_, *engine_;
};

}  // namespace potfit
