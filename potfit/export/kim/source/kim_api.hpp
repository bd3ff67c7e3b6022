// The part of KIM's C interface that the model uses.
//
// Its functions are looked up in the running program. So building the model needs no KIM
// installation, and the library holds no path to one.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace kim {

// KIM's names for units, species, routines and arguments each hold one number.
struct Name {
  int id;
};

inline void* symbol(const std::string& name) {
  // Python loads KIM's library without showing its symbols to others.
  static void* const library = dlopen("libkim-api.so.2", RTLD_NOW | RTLD_NOLOAD);
  return dlsym(library ? library : RTLD_DEFAULT, ("KIM_" + name).c_str());
}

inline Name constant(const std::string& name) {
  const void* found = symbol(name);
  return found ? *static_cast<const Name*>(found) : Name{-1};
}

template <class Result, class... Arguments>
auto function(const std::string& name) {
  void* found = symbol(name);
  if (!found) throw std::runtime_error("KIM_" + name + " is missing. Use kim-api 2.1 or newer.");
  return reinterpret_cast<Result (*)(Arguments...)>(found);
}

template <class Result = int, class... Arguments>
Result call(const std::string& name, Arguments... arguments) {
  return function<Result, Arguments...>(name)(arguments...);
}

// An input or output of a computation. It is null if the simulator does not want it.
template <class Number>
Number* argument(const void* arguments, const std::string& name) {
  Number* pointer = nullptr;
  const std::string type = sizeof(Number) == sizeof(int) ? "Integer" : "Double";
  call("ModelComputeArguments_GetArgumentPointer" + type, arguments,
       constant("COMPUTE_ARGUMENT_NAME_" + name), &pointer);
  return pointer;
}

using Routine = void (*)();

// What KIM reads first from a model's library, in version 2 of its layout.
struct Schema {
  Name item_type;
  const char* item_name;
  Name language;
  Routine create;
  const char* driver_name = nullptr;
  const void* simulator_model_file = nullptr;
  int parameter_file_count = 0;
  const void* parameter_files = nullptr;
  int metadata_file_count = 0;
  const void* metadata_files = nullptr;
};

}  // namespace kim
