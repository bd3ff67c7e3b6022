// The parameters that parameters.py wrote: arrays of doubles, each after its three sizes.
#pragma once

#include <vector>

#include "matrix.hpp"

namespace potfit {

struct DamagedParameters {};

// It points into the parameters, which the engine keeps.
struct Array {
  const double* values;
  int count, rows, columns;

  double operator[](Index index) const { return values[index]; }
  const double* row(Index matrix, Index index) const {
    return values + (matrix * rows + index) * columns;
  }
  Index size() const { return Index(count) * rows * columns; }
};

// Matrices of one shape, in the precision of the engine.
class Weights {
 public:
  __attribute__((noinline)) explicit Weights(const Array& array, bool transpose = false)
      : count(array.count),
        rows(transpose ? array.columns : array.rows),
        columns(transpose ? array.rows : array.columns) {
    all_.reshape(Index(count) * rows, columns);
    for (int matrix = 0; matrix < count; ++matrix)
      for (int row = 0; row < rows; ++row)
        for (int column = 0; column < columns; ++column)
          (*this)[matrix][row][column] =
              Real(transpose ? array.row(matrix, column)[row] : array.row(matrix, row)[column]);
  }

  Rows operator[](Index matrix) const { return all_.from(matrix * rows); }

  int count, rows, columns;

 private:
  Matrix all_;
};

// Classes read their members in the order in which they declare them.
class Reader {
 public:
  Reader(const double* begin, const double* end) : next_(begin), end_(end) {}

  __attribute__((noinline)) Array array() {
    if (end_ - next_ < 3) throw DamagedParameters();
    const Array found{next_ + 3, int(next_[0]), int(next_[1]), int(next_[2])};
    if (found.size() < 0 || found.size() > end_ - found.values) throw DamagedParameters();
    next_ = found.values + found.size();
    return found;
  }
  double number() { return array()[0]; }
  int integer() { return int(number()); }
  __attribute__((noinline)) std::vector<int> integers() {
    const Array found = array();
    return std::vector<int>(found.values, found.values + found.size());
  }

 private:
  const double *next_, *end_;
};

}  // namespace potfit
