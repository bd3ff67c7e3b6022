// What a layer does on each atom, as `Equivariant._update_atoms`, and its reverse.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "grid.hpp"

namespace potfit {

// Atoms go through a layer in blocks, which share each weight that is loaded.
constexpr int kBlock = kTileRows;

// (atoms, components, width), or some columns of such an array.
struct Features {
  Rows atoms;
  Index width;

  Rows operator[](int atom) const { return {atoms[atom], width}; }
  Rows component(int index) const { return atoms.from(0, index * width); }
  Features from(Index column) const { return {atoms.from(0, column), width}; }
};

// A matrix for each degree. A dense layer has only that of degree 0.
struct Linear {
  explicit Linear(const Array& array) : weights(array), transposes(array, true) {}

  Weights weights, transposes;
};

// All that the way forward leaves for the way back, for one block.
struct Activations {
  int atoms = 0, species[kBlock] = {};
  Real scales[kBlock] = {};
  // On the way back, `state`, `factors` and `product` are replaced by the gradients by them.
  Matrix inputs, normalised, factors, state, product, on_grid, scratch;
  Matrix invariants, hidden, slopes, gates, by_inputs, by_invariants, by_hidden, by_gates;
};

class Update {
 public:
  Update(Reader& reader, const std::vector<int>& degrees)
      : degrees_(degrees),
        components_(int(degrees.size())),
        channels_(reader.integer()),
        mean_factor_(Real(reader.number())),
        sums_(reader.array()),
        embedding_(reader.array()),
        factors_(reader.array()),
        factor_embedding_(reader.array()),
        invariants_(reader.array()),
        biases_(reader.array()),
        readout_(reader.array()),
        gates_(reader.array()),
        messages_(reader.array()),
        sent_components_(reader.integers()) {
    for (int left = reader.integer(); left > 0; --left)
      products_.push_back({Grid(reader), Linear(reader.array())});
    for (int component : sent_components_) sent_degrees_.push_back(degrees_[component]);
  }

  int channels() const { return channels_; }
  int hidden() const { return readout_.columns; }
  // Of what an atom keeps and of what it sends. It is 0 in the last layer.
  int message_size() const { return int(sent_components_.size()) * channels_; }

  // The caller then fills `inputs`.
  void start(Activations& own, int atoms) const {
    own.atoms = atoms;
    for (Matrix* array : {&own.inputs, &own.by_inputs}) reshape(*array, input_width());
    for (Matrix* array : {&own.normalised, &own.state, &own.product}) reshape(*array, channels_);
    reshape(own.factors, 3 * channels_);
    for (Matrix* array : {&own.invariants, &own.by_invariants})
      array->reshape(kBlock, invariants_.weights.rows);
    for (Matrix* array : {&own.hidden, &own.slopes, &own.by_hidden})
      array->reshape(kBlock, hidden());
    for (Matrix* array : {&own.gates, &own.by_gates})
      array->reshape(kBlock, gates_.weights.columns);
    own.on_grid.reshape(kBlock * Index(products_.size()) * points(), 2 * channels_);
    own.scratch.reshape(points(), 2 * channels_);
  }

  Features inputs(const Activations& own) const { return {own.inputs, input_width()}; }
  Features by_inputs(const Activations& own) const { return {own.by_inputs, input_width()}; }

  // `kept` is what the atoms kept in the layer before, and has no data in the first.
  void forward(Activations& own, Rows kept) const {
    const Features normalised{own.normalised, channels_}, factors{own.factors, 3 * channels_};
    const Features state{own.state, channels_}, product{own.product, channels_};
    apply(normalised, inputs(own), sums_.weights, own.atoms);
    for (int atom = 0; atom < own.atoms; ++atom) {
      if (kept.data)
        add(normalised[atom], {kept[atom], channels_}, components_, channels_);
      else
        add(normalised[atom], embedding_[0].from(own.species[atom]), 1, channels_);
      own.scales[atom] = normalise(normalised[atom], state[atom]);
      if (is_narrow()) scale(own.inputs[atom], own.scales[atom]);
    }
    apply(factors, is_narrow() ? inputs(own) : normalised, factors_.weights, own.atoms);
    for (int atom = 0; atom < own.atoms && is_narrow(); ++atom)
      for (int c = 0; c < 3 * channels_; c += kLanes)
        at(own.factors[atom] + c) += own.scales[atom] * at(factor_embedding_[0][0] + c);
    for (std::size_t number = 0; number < products_.size(); ++number) {
      for (int atom = 0; atom < own.atoms; ++atom)
        products_[number].grid.forward(product[atom], number ? state[atom] : factors[atom],
                                       factors[atom].from(0, channels_), on_grid(own, number, atom),
                                       own.scratch, channels_);
      apply(state, product, products_[number].mixing.weights, own.atoms, kAdd);
    }
    for (int atom = 0; atom < own.atoms; ++atom)
      contract({own.invariants[atom], channels_}, state[atom],
               factors[atom].from(0, 2 * channels_));
    dense(own.hidden, own.invariants, invariants_.weights, own.atoms);
    activate(own);
    dense(own.gates, own.hidden, gates_.weights, own.atoms);
  }

  Real energy(const Activations& own, int atom) const {
    return dot(own.hidden[atom], readout_[0][0], hidden());
  }

  // After `forward`, in all layers but the last.
  void send(const Activations& own, Rows kept, Rows sent) const {
    const Features state{own.state, channels_};
    for (int atom = 0; atom < own.atoms; ++atom) {
      const Rows out{kept[atom], channels_}, gates{own.gates[atom], channels_};
      for (std::size_t index = 0; index < sent_components_.size(); ++index) {
        const Real *values = state[atom][sent_components_[index]],
                   *gate = gates[1 + sent_degrees_[index]];
        for (int c = 0; c < channels_; c += kLanes)
          at(out[index] + c) = at(values + c) * (1 + at(gate + c));
      }
      add(out, gates, 1, channels_);
    }
    apply({sent, channels_}, {kept, channels_}, messages_.weights, own.atoms, kReplace,
          sent_degrees_);
  }

  // From the gradients by the atoms' energies, and by what they keep and send, to `by_inputs`.
  // `by_kept` is used up. `by_earlier` gets the gradient by what they kept in the layer before.
  void backward(Activations& own, const Real* by_energies, Rows by_kept, Rows by_sent,
                Rows by_earlier) const {
    const Features by_state{own.state, channels_}, by_product{own.product, channels_};
    const Features by_factors{own.factors, 3 * channels_};
    if (message_size()) {
      apply({by_kept, channels_}, {by_sent, channels_}, messages_.transposes, own.atoms, kAdd,
            sent_degrees_);
      for (int atom = 0; atom < own.atoms; ++atom) ungate(own, atom, {by_kept[atom], channels_});
    }
    dense(own.by_hidden, own.by_gates, gates_.transposes, own.atoms);
    for (int atom = 0; atom < own.atoms; ++atom) {
      Real* by_hidden = own.by_hidden[atom];
      for (int c = 0; c < hidden(); c += kLanes)
        at(by_hidden + c) = (at(by_hidden + c) + by_energies[atom] * at(readout_[0][0] + c)) *
                            at(own.slopes[atom] + c);
    }
    dense(own.by_invariants, own.by_hidden, invariants_.transposes, own.atoms);
    for (int atom = 0; atom < own.atoms; ++atom) {
      uncontract(by_state[atom], by_factors[atom], {own.by_invariants[atom], channels_});
      for (std::size_t index = 0; index < sent_components_.size(); ++index)
        add(by_state[atom].from(sent_components_[index]), by_kept.from(atom, index * channels_), 1,
            channels_);
    }
    for (std::size_t number = products_.size(); number-- > 0;) {
      apply(by_product, by_state, products_[number].mixing.transposes, own.atoms);
      for (int atom = 0; atom < own.atoms; ++atom)
        products_[number].grid.backward(number ? by_state[atom] : by_factors[atom],
                                        by_factors[atom].from(0, channels_), by_product[atom],
                                        on_grid(own, number, atom), own.scratch, channels_,
                                        products_.size() > 1 ? kAdd : kReplace);
    }
    if (is_narrow())
      apply(by_inputs(own), by_factors, factors_.transposes, own.atoms);
    else
      apply(by_state, by_factors, factors_.transposes, own.atoms, kAdd);
    for (int atom = 0; atom < own.atoms; ++atom) {
      denormalise(own, atom);
      if (by_earlier.data) std::copy_n(own.state[atom], components_ * channels_, by_earlier[atom]);
    }
    apply(by_inputs(own), by_state, sums_.transposes, own.atoms, is_narrow() ? kAdd : kReplace);
  }

  static void add(Rows out, Rows values, int rows, int columns) {
    for (int row = 0; row < rows; ++row)
      for (int c = 0; c < columns; c += kLanes) at(out[row] + c) += at(values[row] + c);
  }

 private:
  struct Product {
    Grid grid;
    Linear mixing;
  };

  // With few inputs, it is cheaper to make the factors from them than from the normalised sums.
  bool is_narrow() const { return factor_embedding_.columns > 0; }
  Index input_width() const { return padded(sums_.weights.rows); }
  int points() const { return products_[0].grid.points(); }

  // The further vector keeps the atoms of a block from meeting in the same sets of the cache.
  void reshape(Matrix& array, Index width) const {
    array.reshape(kBlock, components_ * width + 16);
  }

  Rows on_grid(const Activations& own, std::size_t number, int atom) const {
    return own.on_grid.from(Index(number * kBlock + atom) * points());
  }

  // Components of a degree for which there is no matrix are left out.
  static void apply(Features out, Features in, const Weights& weights, int atoms, Mode mode,
                    const std::vector<int>& degrees) {
    for (std::size_t index = 0; index < degrees.size(); ++index)
      if (degrees[index] < weights.count)
        multiply(out.component(int(index)), in.component(int(index)), weights[degrees[index]],
                 atoms, weights.columns, weights.rows, mode);
  }
  void apply(Features out, Features in, const Weights& weights, int atoms,
             Mode mode = kReplace) const {
    apply(out, in, weights, atoms, mode, degrees_);
  }

  static void dense(Rows out, Rows in, const Weights& weights, int atoms) {
    multiply(out, in, weights[0], atoms, weights.columns, weights.rows);
  }

  // The count is a multiple of the lanes.
  static Real dot(const Real* left, const Real* right, Index count) {
    Vector totals[4] = {};
    Index index = 0;
    for (; index + 4 * kLanes <= count; index += 4 * kLanes)
#pragma GCC unroll 4
      for (int part = 0; part < 4; ++part)
        totals[part] += at(left + index + part * kLanes) * at(right + index + part * kLanes);
    for (; index < count; index += kLanes) totals[0] += at(left + index) * at(right + index);
    return sum(totals[0] + totals[1] + totals[2] + totals[3]);
  }

  void scale(Real* inputs, Real factor) const {
    for (Index index = 0, size = components_ * input_width(); index < size; index += kLanes)
      at(inputs + index) *= factor;
  }

  // In place, and into the state. Returns the scale.
  Real normalise(Rows sums, Rows state) const {
    const int size = components_ * channels_;
    const Real factor = 1 / std::sqrt(1 + mean_factor_ * dot(sums.data, sums.data, size));
    for (int index = 0; index < size; index += kLanes)
      at(state.data + index) = at(sums.data + index) *= factor;
    return factor;
  }

  // Turns the gradient by the normalised sums into that by the sums.
  void denormalise(Activations& own, int atom) const {
    const int size = components_ * channels_;
    const Real factor = own.scales[atom], *normalised = own.normalised[atom];
    Real *gradient = own.state[atom], pull = dot(gradient, normalised, size);
    if (is_narrow()) {
      pull += dot(own.by_inputs[atom], own.inputs[atom], components_ * input_width()) +
              factor * dot(own.factors[atom], factor_embedding_[0][0], 3 * channels_);
      scale(own.by_inputs[atom], factor);
    }
    pull *= mean_factor_;
    for (int index = 0; index < size; index += kLanes)
      at(gradient + index) = factor * (at(gradient + index) - pull * at(normalised + index));
  }

  // The scalars of the state, and for each degree its inner product with the third factor.
  void contract(Rows invariants, Rows state, Rows third) const {
    clear(invariants[0], invariants_.weights.rows);
    add(invariants, state, 1, channels_);
    for (int row = 0; row < components_; ++row) {
      Real* out = invariants[1 + degrees_[row]];
      for (int c = 0; c < channels_; c += kLanes)
        at(out + c) += at(state[row] + c) * at(third[row] + c);
    }
  }

  // Replaces the state and the factors by the gradients by them.
  void uncontract(Rows state, Rows factors, Rows by_invariants) const {
    for (int row = 0; row < components_; ++row) {
      const Real* by_own = by_invariants[1 + degrees_[row]];
      Real *values = state[row], *third = factors[row] + 2 * channels_;
      for (int c = 0; c < channels_; c += kLanes) {
        const Vector by_third = at(by_own + c) * at(values + c);
        at(values + c) = at(by_own + c) * at(third + c);
        at(third + c) = by_third;
      }
      if (products_.size() > 1) clear(factors[row], 2 * channels_);
    }
    add(state, by_invariants, 1, channels_);
  }

  void activate(Activations& own) const {
    constexpr Real kGain = Real(1.6);
    for (int atom = 0; atom < own.atoms; ++atom) {
      for (int c = 0; c < hidden(); c += kLanes) {
        const Vector value = at(own.hidden[atom] + c) + at(biases_[0][own.species[atom]] + c);
        const Vector open = sigmoid(value);
        at(own.hidden[atom] + c) = kGain * value * open;
        at(own.slopes[atom] + c) = kGain * open * (1 + value * (1 - open));
      }
    }
  }

  // Fills `by_gates`, and turns `by_kept` into the gradient by the components before their gates.
  void ungate(Activations& own, int atom, Rows by_kept) const {
    const Rows by_gates{own.by_gates[atom], channels_}, gates{own.gates[atom], channels_};
    const Rows state{own.state[atom], channels_};
    clear(by_gates[0], gates_.weights.columns);
    add(by_gates, by_kept, 1, channels_);
    for (std::size_t index = 0; index < sent_components_.size(); ++index) {
      const int gate = 1 + sent_degrees_[index];
      for (int c = 0; c < channels_; c += kLanes) {
        at(by_gates[gate] + c) += at(by_kept[index] + c) * at(state[sent_components_[index]] + c);
        at(by_kept[index] + c) *= 1 + at(gates[gate] + c);
      }
    }
  }

  std::vector<int> degrees_;
  int components_, channels_;
  Real mean_factor_;
  Linear sums_;
  Weights embedding_;
  Linear factors_;
  Weights factor_embedding_;
  Linear invariants_;
  Weights biases_, readout_;
  Linear gates_, messages_;
  std::vector<int> sent_components_, sent_degrees_;
  std::vector<Product> products_;
};

}  // namespace potfit
