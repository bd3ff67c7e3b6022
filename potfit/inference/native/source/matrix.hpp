// Matrices with aligned rows, and their products in tiles that fit the registers.
#pragma once

#include <vector>

#include "simd.hpp"

namespace potfit {

// Rows that begin `stride` reals apart.
struct Rows {
  Real* data;
  Index stride;

  Real* operator[](Index row) const { return data + row * stride; }
  Rows from(Index row, Index column = 0) const { return {(*this)[row] + column, stride}; }
};

// The left factor of a product. Its entries are read one by one, so it may be transposed.
struct Factor {
  const Real* data;
  Index row_stride, column_stride;

  Factor(Rows rows) : data(rows.data), row_stride(rows.stride), column_stride(1) {}
};

inline Factor transposed(Rows rows) {
  Factor factor(rows);
  factor.row_stride = 1;
  factor.column_stride = rows.stride;
  return factor;
}

class Matrix {
 public:
  // The entries are undefined afterwards, except in a new matrix, where they are zero.
  __attribute__((noinline)) void reshape(Index rows, Index columns) {
    stride_ = padded(columns);
    const std::size_t needed = rows * stride_ / kLanes + 1;
    if (needed > vectors_.size()) std::vector<Aligned>(needed + needed / 16).swap(vectors_);
  }

  operator Rows() const { return {const_cast<Real*>(vectors_.data()->lanes), stride_}; }
  operator Factor() const { return Rows(*this); }
  Real* operator[](Index row) const { return Rows(*this)[row]; }
  Rows from(Index row, Index column = 0) const { return Rows(*this).from(row, column); }

 private:
  struct alignas(kVectorBytes) Aligned {
    Real lanes[kLanes];
  };
  std::vector<Aligned> vectors_;
  Index stride_ = 0;
};

inline void clear(Real* values, Index count) { __builtin_memset(values, 0, count * sizeof(Real)); }

enum Mode { kReplace, kAdd };

template <int kRows, int kVectors>
__attribute__((always_inline)) inline void multiply_tile(Rows out, Factor left, Rows right,
                                                         Index depth, Mode mode) {
  Vector sums[kRows][kVectors];
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row)
#pragma GCC unroll 2
    for (int part = 0; part < kVectors; ++part)
      sums[row][part] = mode == kAdd ? at(out[row] + part * kLanes) : Vector{};
  for (Index step = 0; step < depth; ++step) {
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      const Real entry = left.data[row * left.row_stride + step * left.column_stride];
#pragma GCC unroll 2
      for (int part = 0; part < kVectors; ++part)
        sums[row][part] += entry * at(right[step] + part * kLanes);
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < kRows; ++row)
#pragma GCC unroll 2
    for (int part = 0; part < kVectors; ++part) at(out[row] + part * kLanes) = sums[row][part];
}

template <int kRows>
__attribute__((noinline)) void multiply_rows(Rows out, const Factor& left, Rows right,
                                             Index columns, Index depth, Mode mode) {
  Index column = 0;
  for (; column + kLanes < columns; column += 2 * kLanes)
    multiply_tile<kRows, 2>(out.from(0, column), left, right.from(0, column), depth, mode);
  if (column < columns)
    multiply_tile<kRows, 1>(out.from(0, column), left, right.from(0, column), depth, mode);
}

// Six rows of two vectors leave enough of AVX2's sixteen registers for the factors.
constexpr int kTileRows = 6;

// (rows, depth) times (depth, columns). It writes whole vectors, and so beyond the last column.
__attribute__((noinline)) inline void multiply(Rows out, Factor left, Rows right, Index rows,
                                               Index columns, Index depth, Mode mode = kReplace) {
  static constexpr decltype(&multiply_rows<1>) kKernels[] = {multiply_rows<1>, multiply_rows<2>,
                                                             multiply_rows<3>, multiply_rows<4>,
                                                             multiply_rows<5>, multiply_rows<6>};
  while (rows > 0) {
    // Two tiles of middling height are faster than a full and a flat one.
    const Index height = rows >= 2 * kTileRows ? kTileRows : rows > kTileRows ? rows / 2 : rows;
    kKernels[height - 1](out, left, right, columns, depth, mode);
    out = out.from(height);
    left.data += height * left.row_stride;
    rows -= height;
  }
}

// (rows, depth) times the transpose of (columns, depth), for a depth of many whole vectors.
inline void multiply_transposed(Rows out, Rows left, Rows right, int rows, int columns, int depth) {
  constexpr int kSide = 3;
  for (int column = 0; column < columns; column += kSide) {
    for (int row = 0; row < rows; row += kSide) {
      // A tile at the border repeats its first row or column.
      const Real *lefts[kSide], *rights[kSide];
      for (int i = 0; i < kSide; ++i) {
        lefts[i] = left[row + i < rows ? row + i : row];
        rights[i] = right[column + i < columns ? column + i : column];
      }
      Vector sums[kSide * kSide] = {};
      for (int step = 0; step < depth; step += kLanes)
#pragma GCC unroll 9
        for (int i = 0; i < kSide * kSide; ++i)
          sums[i] += at(lefts[i / kSide] + step) * at(rights[i % kSide] + step);
#pragma GCC unroll 9
      for (int i = 0; i < kSide * kSide; ++i)
        if (row + i / kSide < rows && column + i % kSide < columns)
          out[row + i / kSide][column + i % kSide] = sum(sums[i]);
    }
  }
}

}  // namespace potfit
