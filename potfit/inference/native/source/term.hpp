// What a term of a potential is given, what it adds to, and how it shares its rows among threads.
#pragma once

#include <pthread.h>

#include <new>
#include <vector>

#include "domain.hpp"
#include "reader.hpp"

namespace potfit {

// One member's results in one domain.
struct Tally {
  double* energies;  // (counted rows)
  Real* gradients;   // (edges, 3) of the counted rows' energy by each edge's vector.
  Rows features;     // (counted rows, features), from this term's first column on.

  // For a function of an edge's length alone, with this derivative.
  void add_along(Index index, const Edge& edge, double derivative) const {
    const Real factor = Real(derivative / edge.length);
    gradients[3 * index] += factor * edge.x;
    gradients[3 * index + 1] += factor * edge.y;
    gradients[3 * index + 2] += factor * edge.z;
  }
};

class Term {
 public:
  virtual ~Term() = default;
  virtual int features() const { return 0; }
  virtual void add(const Domain& domain, const Tally& tally, int threads) = 0;
};

struct Share {
  void (*run)(const void* work, int thread, int begin, int end);
  const void* work;
  int thread, begin, end;
  bool failed;
};

inline void* run_share(void* pointer) {
  Share& share = *static_cast<Share*>(pointer);
  try {
    share.run(share.work, share.thread, share.begin, share.end);
  } catch (const std::bad_alloc&) {
    share.failed = true;
  }
  return nullptr;
}

// The threads last for one call, so a process can be forked between calls.
inline void run_shares(Share whole, int threads) {
  std::vector<Share> shares(threads, whole);
  std::vector<pthread_t> handles(threads);
  for (int thread = 0; thread < threads; ++thread) {
    shares[thread].thread = thread;
    shares[thread].begin = int(Index(whole.end) * thread / threads);
    shares[thread].end = int(Index(whole.end) * (thread + 1) / threads);
  }
  int started = 1;
  while (started < threads &&
         !pthread_create(&handles[started], nullptr, run_share, &shares[started]))
    ++started;
  // This thread also does the shares for which the system had no thread.
  for (int thread = started; thread <= threads; ++thread) run_share(&shares[thread % threads]);
  for (int thread = 1; thread < started; ++thread) pthread_join(handles[thread], nullptr);
  for (const Share& share : shares)
    if (share.failed) throw std::bad_alloc();
}

// Calls work(thread, begin, end) for fixed shares of the rows, so that the results repeat.
template <class Work>
void in_parallel(int threads, int rows, const Work& work) {
  const auto run = [](const void* own, int thread, int begin, int end) {
    (*static_cast<const Work*>(own))(thread, begin, end);
  };
  run_shares({run, &work, 0, 0, rows, false}, threads);
}

}  // namespace potfit
