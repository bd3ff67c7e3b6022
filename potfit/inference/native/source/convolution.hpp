// The tensor product of the neighbors' features with the harmonics, as `Equivariant._convolve`.
#pragma once

#include <vector>

#include "expansion.hpp"

namespace potfit {

class Convolution {
 public:
  Convolution(Reader& reader, const std::vector<int>& degrees, int channels)
      : degrees_(degrees),
        components_(int(degrees.size())),
        channels_(channels),
        size_(components_ * channels),
        targets_(reader.integers()),
        sources_(reader.integers()),
        couplings_(reader.array()) {}

  struct Scratch {
    Matrix messages, by_messages, moments;
  };

  // `out` is (components, paths × channels), and `sent` has a row for each of the domain's.
  void forward(Rows out, Expansion& expansion, const Domain& domain, Rows sent,
               const Weights& filters, int elements, Scratch& own) const {
    expansion.mix(expansion.mixed, expansion.basis, filters, elements);
    own.moments.reshape(components_, size_);
    Mode mode = kReplace;
    for (int first = 0; first < expansion.count || mode == kReplace; first += kEdgesForward) {
      const int count = std::min(kEdgesForward, expansion.count - first);
      filter(own.messages, expansion, domain, sent, first, count);
      multiply(own.moments, expansion.harmonics.from(0, first), own.messages, components_, size_,
               count, mode);
      mode = kAdd;
    }
    clear(out.data, components_ * out.stride);
    couple(out.data, targets_, own.moments[0], sources_);
  }

  // Fills the gradients by the edges, and adds to those by what the neighbors sent.
  void backward(Expansion::Gradients& out, Rows by_sent, Rows by_out, const Expansion& expansion,
                const Domain& domain, Rows sent, const Weights& filters, int elements,
                Scratch& own) const {
    out.start(expansion, components_);
    expansion.mix(out.mixed_derivatives, expansion.basis_derivatives, filters, elements);
    const Rows by_moments = own.moments;
    clear(by_moments.data, components_ * size_);
    couple(by_moments.data, sources_, by_out.data, targets_);
    own.by_messages.reshape(kTileRows, size_);
    for (int first = 0; first < expansion.count; first += kTileRows) {
      const int count = std::min(kTileRows, expansion.count - first);
      filter(own.messages, expansion, domain, sent, first, count);
      multiply_transposed(out.by_harmonics.from(0, first), by_moments, own.messages, components_,
                          count, size_);
      multiply(own.by_messages, transposed(expansion.harmonics.from(0, first)), by_moments, count,
               size_, components_);
      for (int index = first; index < first + count; ++index) {
        const int row = domain.row_of(expansion.edges.first[index].other);
        out.by_lengths[0][index] = unfilter(by_sent[row], own.by_messages[index - first], sent[row],
                                            expansion.mixed[index], out.mixed_derivatives[index]);
      }
    }
  }

 private:
  // So many messages and the moments fit the first cache together.
  static constexpr int kEdgesForward = 16;

  void filter(Matrix& messages, const Expansion& expansion, const Domain& domain, Rows sent,
              int first, int count) const {
    messages.reshape(count, size_);
    const int channels = channels_;
    for (int index = first; index < first + count; ++index) {
      const Real* values = sent[domain.row_of(expansion.edges.first[index].other)];
      const Real* filters = expansion.mixed[index];
      Real* out = messages[index - first];
      for (int degree : degrees_) {
        for (int c = 0; c < channels; c += kLanes)
          at(out + c) = at(values + c) * at(filters + degree * channels + c);
        out += channels;
        values += channels;
      }
    }
  }

  // For one edge. Returns the gradient by its length.
  Real unfilter(Real* by_sent, const Real* by_message, const Real* sent, const Real* filters,
                const Real* derivatives) const {
    const int channels = channels_;
    Vector total{};
    for (int degree : degrees_) {
      Vector own{};
      for (int c = 0; c < channels; c += kLanes) {
        const Vector gradient = at(by_message + c);
        at(by_sent + c) += gradient * at(filters + degree * channels + c);
        own += gradient * at(sent + c) * at(derivatives + degree * channels + c);
      }
      total += own;
      by_sent += channels;
      by_message += channels;
      sent += channels;
    }
    return sum(total);
  }

  void couple(Real* out, const std::vector<int>& to, const Real* in,
              const std::vector<int>& from) const {
    const int channels = channels_;
    for (std::size_t term = 0; term < to.size(); ++term) {
      const Real coupling = Real(couplings_[term]);
      for (int c = 0; c < channels; c += kLanes)
        at(out + to[term] * channels + c) += coupling * at(in + from[term] * channels + c);
    }
  }

  std::vector<int> degrees_;
  int components_, channels_, size_;
  // For each coupling, its place among components × paths, and among harmonics × components.
  std::vector<int> targets_, sources_;
  Array couplings_;
};

}  // namespace potfit
