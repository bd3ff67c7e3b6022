// Vectors of reals. The compiler turns them into AVX2, AVX-512 or NEON instructions.
#pragma once

#include <cstddef>

namespace potfit {

using Real = POTFIT_REAL;
using Index = std::ptrdiff_t;

#if defined(POTFIT_VECTOR_BYTES)
constexpr int kVectorBytes = POTFIT_VECTOR_BYTES;
#elif defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif
typedef Real Vector __attribute__((vector_size(kVectorBytes)));
constexpr int kLanes = kVectorBytes / sizeof(Real);
constexpr double kPi = 3.14159265358979323846;

// The vector that begins at an aligned address.
inline Vector& at(Real* address) { return *reinterpret_cast<Vector*>(address); }
inline Vector at(const Real* address) { return *reinterpret_cast<const Vector*>(address); }

inline Vector filled(Real value) { return value - Vector{}; }

// The least multiple of the lanes that holds `count` reals.
inline Index padded(Index count) { return (count + kLanes - 1) / kLanes * kLanes; }

inline Real sum(Vector values) {
  typedef Real Narrow __attribute__((vector_size(16)));
  constexpr int kNarrowLanes = 16 / sizeof(Real);
  Narrow parts[kVectorBytes / 16];
  __builtin_memcpy(parts, &values, sizeof values);
  for (int part = 1; part < kVectorBytes / 16; ++part) parts[0] += parts[part];
  Real total = parts[0][0];
  for (int lane = 1; lane < kNarrowLanes; ++lane) total += parts[0][lane];
  return total;
}

// Taylor series of this many terms reach the precision of a real.
constexpr int kTerms = sizeof(Real) == 4 ? 7 : 14;

// For angles from 0 to pi / 2.
inline void sine_and_cosine(Vector angles, Vector& sines, Vector& cosines) {
  const Vector squares = angles * angles;
  sines = cosines = filled(1);
#pragma GCC unroll 16
  for (int term = kTerms - 1; term > 0; --term) {
    sines = 1 - sines * (squares * Real(1.0 / (2 * term * (2 * term + 1))));
    cosines = 1 - cosines * (squares * Real(1.0 / (2 * term * (2 * term - 1))));
  }
  sines *= angles;
}

inline Vector sigmoid(Vector values) {
  const Vector limit = filled(40), sizes = values < 0 ? -values : values;
  const Vector small = (sizes > limit ? limit : sizes) * Real(-1.0 / 128);
  // This is exp(x) - 1, which unlike exp(x) keeps its digits while x is doubled.
  Vector excess = filled(1);
#pragma GCC unroll 16
  for (int term = kTerms; term > 1; --term) excess = 1 + excess * (small * Real(1.0 / term));
  excess *= small;
  for (int doubling = 0; doubling < 7; ++doubling) excess *= excess + 2;
  const Vector above_half = 1 / (excess + 2);
  return values < 0 ? 1 - above_half : above_half;
}

}  // namespace potfit
