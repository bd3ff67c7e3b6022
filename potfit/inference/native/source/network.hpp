// `Equivariant`: the order of its layers, and what passes between them.
//
// Of most atoms, only what they keep and send is stored. Each layer but the last is computed again
// for them on the way back, so that all else stays in the cache.
#pragma once

#include <vector>

#include "convolution.hpp"
#include "radial.hpp"
#include "update.hpp"

namespace potfit {

class Network : public Term {
 public:
  explicit Network(Reader& reader) : radial_(reader), hidden_(reader.integer()) {
    for (int left = reader.integer(); left > 0; --left) layers_.emplace_back(reader);
  }

  int features() const override { return int(layers_.size()) * hidden_; }

  void add(const Domain& domain, const Tally& tally, int threads) override {
    const int last = int(layers_.size()) - 1;
    if (int(workers_.size()) < threads) workers_.resize(threads);
    learned_.assign(domain.rows_within(0), 0);
    for (int step = 0; step <= 2 * last; ++step) {
      const int number = std::min(step, 2 * last - step), rows = domain.rows_within(last - number);
      const Pass pass{domain, tally, threads, number, step <= last, step >= last};
      Layer& layer = layers_[number];
      for (Matrix* array : {&layer.kept, &layer.sent})
        array->reshape(rows, layer.update.message_size());
      in_parallel(threads, rows, [&](int thread, int begin, int end) {
        Worker& worker = workers_[thread];
        if (pass.goes_back && number) clear_sent_gradients(pass, worker);
        for (int row = begin; row < end; row += kBlock) {
          const int index = (row - begin) / kBlock;
          const bool is_stored = number < last && rows * last <= kStoredRows * threads;
          const std::size_t place = is_stored ? 1 + index * last + number : 0;
          if (worker.blocks.size() <= place) worker.blocks.resize(place + 1);
          Block& block = worker.blocks[place];
          if (pass.is_first || !is_stored)
            forward(pass, worker, block, row, std::min(kBlock, end - row));
          if (pass.goes_back) backward(pass, worker, block, row);
        }
      });
    }
  }

 private:
  struct Layer {
    explicit Layer(Reader& reader)
        : sphere(reader),
          filters(reader.array()),
          update(reader, sphere.degrees),
          convolution(reader, sphere.degrees, update.channels()) {}

    Harmonics sphere;
    Weights filters;  // (pairs of elements, radial functions, columns)
    Update update;
    Convolution convolution;
    // (rows, components × channels). On the way back, `kept` is replaced by the gradient by it.
    Matrix kept, sent;
  };

  struct Pass {
    const Domain& domain;
    const Tally& tally;
    int threads, layer;
    bool is_first, goes_back;
  };

  // For so many rows of a thread, storing everything is faster than computing it again.
  static constexpr int kStoredRows = 128;

  struct Block {
    Activations activations;
    Expansion expansions[kBlock];
    Switch switches[kBlock];
  };

  struct Worker {
    std::vector<Block> blocks;  // The first serves for all that is not stored.
    Expansion::Gradients gradients;
    Convolution::Scratch scratch;
    // Each thread adds to its own, for the even and for the odd layers, so that none waits.
    Matrix by_sent[2], block_by_sent;
  };

  int rows_of(const Pass& pass, int layer) const {
    return pass.domain.rows_within(int(layers_.size()) - 1 - layer);
  }

  Rows kept_before(const Pass& pass, int first) const {
    return pass.layer ? layers_[pass.layer - 1].kept.from(first) : Rows{nullptr, 0};
  }

  void clear_sent_gradients(const Pass& pass, Worker& worker) const {
    const Index rows = rows_of(pass, pass.layer - 1), size = layers_[0].update.message_size();
    Matrix& by_sent = worker.by_sent[(pass.layer - 1) % 2];
    by_sent.reshape(rows, size);
    clear(by_sent[0], rows * size);
  }

  void forward(const Pass& pass, Worker& worker, Block& block, int first, int atoms) {
    const Layer& layer = layers_[pass.layer];
    Activations& own = block.activations;
    layer.update.start(own, atoms);
    for (int atom = 0; atom < atoms; ++atom) {
      Expansion& expansion = block.expansions[atom];
      expansion.start(pass.domain, first + atom, layer.sphere, radial_.functions, radial_.cutoff);
      radial_.expand(expansion, block.switches[atom]);
      own.species[atom] = expansion.own;
      const Rows inputs = layer.update.inputs(own)[atom];
      if (pass.layer == 0)
        expansion.sum_moments(inputs, layer.sphere.size(), layer.filters, radial_.elements());
      else
        layer.convolution.forward(inputs, expansion, pass.domain, layers_[pass.layer - 1].sent,
                                  layer.filters, radial_.elements(), worker.scratch);
    }
    layer.update.forward(own, kept_before(pass, first));
    if (!pass.goes_back) layer.update.send(own, layer.kept.from(first), layer.sent.from(first));
    for (int atom = 0; atom < atoms && pass.is_first; ++atom)
      if (first + atom < pass.domain.rows_within(0)) read_out(pass, block, first + atom, atom);
  }

  void read_out(const Pass& pass, const Block& block, int row, int atom) {
    const Activations& own = block.activations;
    const Switch& switched = block.switches[atom];
    learned_[row] += layers_[pass.layer].update.energy(own, atom);
    Real *features = pass.tally.features[row] + pass.layer * hidden_, *hidden = own.hidden[atom];
    for (int unit = 0; unit < hidden_; ++unit) features[unit] = Real(switched.share) * hidden[unit];
    if (!pass.goes_back) return;
    learned_[row] += radial_.binding(own.species[atom]);
    pass.tally.energies[row] += switched.share * learned_[row] + switched.rest;
  }

  void backward(const Pass& pass, Worker& worker, Block& block, int first) const {
    const Layer& layer = layers_[pass.layer];
    Activations& own = block.activations;
    const int counted = pass.domain.rows_within(0);
    Real by_energies[kBlock];
    for (int atom = 0; atom < own.atoms; ++atom)
      by_energies[atom] = first + atom < counted ? Real(block.switches[atom].share) : 0;
    collect_gradients(pass, worker, first, own.atoms);
    layer.update.backward(own, by_energies, layer.kept.from(first), worker.block_by_sent,
                          kept_before(pass, first));
    for (int atom = 0; atom < own.atoms; ++atom) {
      const Expansion& expansion = block.expansions[atom];
      const Rows by_inputs = layer.update.by_inputs(own)[atom];
      if (pass.layer == 0)
        expansion.from_moments(worker.gradients, by_inputs, layer.sphere.size(), layer.filters,
                               radial_.elements());
      else
        layer.convolution.backward(worker.gradients, worker.by_sent[(pass.layer - 1) % 2],
                                   by_inputs, expansion, pass.domain, layers_[pass.layer - 1].sent,
                                   layer.filters, radial_.elements(), worker.scratch);
      if (pass.is_first)
        block.switches[atom].backward(worker.gradients.by_lengths[0], expansion.width,
                                      learned_[first + atom]);
      expansion.add_to(pass.tally, worker.gradients, layer.sphere);
    }
  }

  // By what a block sent, from all threads. The outermost atoms kept nothing that was used.
  void collect_gradients(const Pass& pass, Worker& worker, int first, int atoms) const {
    const Layer& layer = layers_[pass.layer];
    const int size = layer.update.message_size();
    worker.block_by_sent.reshape(kBlock, size);
    if (!size) return;
    clear(worker.block_by_sent[0], kBlock * size);
    for (int thread = 0; thread < pass.threads; ++thread)
      Update::add(worker.block_by_sent, workers_[thread].by_sent[pass.layer % 2].from(first), atoms,
                  size);
    for (int row = std::max(first, rows_of(pass, pass.layer + 1)); row < first + atoms; ++row)
      clear(layer.kept[row], size);
  }

  Radial radial_;
  int hidden_;
  std::vector<Layer> layers_;
  std::vector<Worker> workers_;
  std::vector<double> learned_;  // (counted rows) the sum of the layers' energies.
};

}  // namespace potfit
