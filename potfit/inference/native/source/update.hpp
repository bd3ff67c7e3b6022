// What a layer does on each atom, as `Equivariant._update_atoms`, and its reverse.
#pragma once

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
  // `parts` holds the normalised sums and the three factors side by side.
  Matrix inputs, parts, state, product, on_grid, scratch, invariants, hidden, slopes, gates;
  Matrix by_inputs, by_parts, by_invariants, by_hidden, by_gates;
};

class Update {
 public:
  Update(Reader& reader, const std::vector<int>& degrees)
      : degrees_(degrees),
        components_(int(degrees.size())),
        channels_(reader.integer()),
        mean_factor_(Real(reader.number())),
        sums_(Linear(reader.array())),
        embedding_(reader.array()),
        factors_(reader.array()),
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
    for (Matrix* array : {&own.parts, &own.by_parts}) reshape(*array, 4 * channels_);
    for (Matrix* array : {&own.state, &own.product}) reshape(*array, channels_);
    for (Matrix* array : {&own.invariants, &own.by_invariants})
      array->reshape(kBlock, invariants_.weights.rows);
    for (Matrix* array : {&own.hidden, &own.slopes, &own.by_hidden})
      array->reshape(kBlock, hidden());
    for (Matrix* array : {&own.gates, &own.by_gates}) array->reshape(kBlock, gates_.weights.columns);
    own.on_grid.reshape(kBlock * Index(products_.size()) * points(), 2 * channels_);
    own.scratch.reshape(points(), 2 * channels_);
  }

  Features inputs(const Activations& own) const { return {own.inputs, input_width()}; }
  Features by_inputs(const Activations& own) const { return {own.by_inputs, input_width()}; }

  // `kept` is what the atoms kept in the layer before, and has no data in the first.
  void forward(Activations& own, Rows kept) const {
    const Features parts{own.parts, 4 * channels_}, state{own.state, channels_};
    const Features product{own.product, channels_};
    apply(parts, inputs(own), sums_.weights, own.atoms);
    for (int atom = 0; atom < own.atoms; ++atom) {
      if (kept.data)
        add(parts[atom], {kept[atom], channels_}, components_, channels_);
      else
        add(parts[atom], embedding_[0].from(own.species[atom]), 1, embedding_.columns);
    }
    apply(parts.from(channels_), parts, factors_.weights, own.atoms);
    for (int atom = 0; atom < own.atoms; ++atom)
      own.scales[atom] = normalise(parts[atom], state[atom]);
    for (std::size_t number = 0; number < products_.size(); ++number) {
      for (int atom = 0; atom < own.atoms; ++atom)
        products_[number].grid.forward(
            product[atom], number ? state[atom] : parts[atom].from(0, channels_),
            parts[atom].from(0, 2 * channels_), on_grid(own, number, atom), own.scratch, channels_);
      apply(state, product, products_[number].mixing.weights, own.atoms, kAdd);
    }
    for (int atom = 0; atom < own.atoms; ++atom)
      contract({own.invariants[atom], channels_}, state[atom], parts[atom].from(0, 3 * channels_));
    dense(own.hidden, own.invariants, invariants_.weights, own.atoms);
    activate(own);
    dense(own.gates, own.hidden, gates_.weights, own.atoms);
  }

  Real energy(const Activations& own, int atom) const {
    return dot(own.hidden.from(atom), readout_[0], 1, hidden());
  }

  // After `forward`, in all layers but the last.
  void send(const Activations& own, Rows kept, Rows sent) const {
    const Features state{own.state, channels_};
    for (int atom = 0; atom < own.atoms; ++atom) {
      const Rows out{kept[atom], channels_}, gates{own.gates[atom], channels_};
      for (std::size_t index = 0; index < sent_components_.size(); ++index) {
        const Real *values = state[atom][sent_components_[index]], *gate = gates[1 + sent_degrees_[index]];
        for (int c = 0; c < channels_; c += kLanes)
          at(out[index] + c) = at(values + c) * (1 + at(gate + c));
      }
      add(out, gates, 1, channels_);
    }
    apply({sent, channels_}, {kept, channels_}, messages_.weights, own.atoms, kReplace, sent_degrees_);
  }

  // From the gradients by the atoms' energies, and by what they keep and send, to `by_inputs`.
  // `by_kept` is used up. `by_earlier` gets the gradient by what they kept in the layer before.
  void backward(Activations& own, const Real* by_energies, Rows by_kept, Rows by_sent,
                Rows by_earlier) const {
    const Features parts{own.parts, 4 * channels_}, by_parts{own.by_parts, 4 * channels_};
    const Features state{own.state, channels_}, by_product{own.product, channels_};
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
      uncontract(by_parts[atom], {own.by_invariants[atom], channels_}, state[atom], parts[atom]);
      for (std::size_t index = 0; index < sent_components_.size(); ++index)
        add(by_parts[atom].from(sent_components_[index]), by_kept.from(atom, index * channels_), 1,
            channels_);
    }
    for (std::size_t number = products_.size(); number-- > 0;) {
      apply(by_product, by_parts, products_[number].mixing.transposes, own.atoms);
      for (int atom = 0; atom < own.atoms; ++atom)
        products_[number].grid.backward(
            by_parts[atom].from(0, number ? 0 : channels_), by_parts[atom].from(0, 2 * channels_),
            by_product[atom], on_grid(own, number, atom), own.scratch, channels_);
    }
    for (int atom = 0; atom < own.atoms; ++atom)
      denormalise(by_parts[atom], parts[atom], own.scales[atom]);
    apply(by_parts, by_parts.from(channels_), factors_.transposes, own.atoms, kAdd);
    apply(by_inputs(own), by_parts, sums_.transposes, own.atoms);
    for (int atom = 0; atom < own.atoms && by_earlier.data; ++atom) {
      clear(by_earlier[atom], components_ * channels_);
      add({by_earlier[atom], channels_}, by_parts[atom], components_, channels_);
    }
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

  Index input_width() const { return padded(sums_.weights.rows); }
  int points() const { return products_[0].grid.points(); }

  // The further vector keeps the atoms of a block from meeting in the same sets of the cache.
  void reshape(Matrix& array, Index width) const { array.reshape(kBlock, components_ * width + 16); }

  Rows on_grid(const Activations& own, std::size_t number, int atom) const {
    return own.on_grid.from(Index(number * kBlock + atom) * points());
  }

  // Components of a degree for which there is no matrix are left out.
  static void apply(Features out, Features in, const Weights& weights, int atoms, Mode mode,
                    const std::vector<int>& degrees) {
    for (std::size_t index = 0; index < degrees.size(); ++index)
      if (degrees[index] < weights.count)
        multiply(out.component(int(index)), in.component(int(index)), weights[degrees[index]], atoms,
                 weights.columns, weights.rows, mode);
  }
  void apply(Features out, Features in, const Weights& weights, int atoms,
             Mode mode = kReplace) const {
    apply(out, in, weights, atoms, mode, degrees_);
  }

  static void dense(Rows out, Rows in, const Weights& weights, int atoms) {
    multiply(out, in, weights[0], atoms, weights.columns, weights.rows);
  }

  // The width is a multiple of 16, and so of the lanes.
  static Real dot(Rows left, Rows right, int rows, int columns) {
    Vector total{};
    for (int row = 0; row < rows; ++row) {
      Vector own{};
      for (int c = 0; c < columns; c += kLanes) own += at(left[row] + c) * at(right[row] + c);
      total += own;
    }
    return sum(total);
  }

  // The factors are linear in the sums, so they can be scaled afterwards. Returns the scale.
  Real normalise(Rows parts, Rows state) const {
    const Real scale = 1 / std::sqrt(1 + mean_factor_ * dot(parts, parts, components_, channels_));
    for (int row = 0; row < components_; ++row) {
      Real *values = parts[row], *out = state[row];
      for (int c = 0; c < channels_; c += kLanes) {
        at(out + c) = at(values + c) *= scale;
        for (int factor = 1; factor < 4; ++factor) at(values + factor * channels_ + c) *= scale;
      }
    }
    return scale;
  }

  void denormalise(Rows by_parts, Rows parts, Real scale) const {
    const Real pull = mean_factor_ * dot(by_parts, parts, components_, 4 * channels_);
    for (int row = 0; row < components_; ++row) {
      Real *out = by_parts[row], *values = parts[row];
      for (int c = 0; c < channels_; c += kLanes) {
        at(out + c) = scale * (at(out + c) - pull * at(values + c));
        for (int factor = 1; factor < 4; ++factor) at(out + factor * channels_ + c) *= scale;
      }
    }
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

  // The gradient by the state takes the place of that by the normalised sums, which it begins as.
  void uncontract(Rows by_parts, Rows by_invariants, Rows state, Rows parts) const {
    for (int row = 0; row < components_; ++row) {
      const Real *by_own = by_invariants[1 + degrees_[row]], *third = parts[row] + 3 * channels_;
      Real* out = by_parts[row];
      for (int c = 0; c < channels_; c += kLanes) {
        at(out + c) = at(by_own + c) * at(third + c);
        at(out + channels_ + c) = at(out + 2 * channels_ + c) = Vector{};
        at(out + 3 * channels_ + c) = at(by_own + c) * at(state[row] + c);
      }
    }
    add(by_parts, by_invariants, 1, channels_);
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
  // Where there are few inputs, the sums and the embedding give the factors too.
  Linear sums_;
  Weights embedding_;
  Linear factors_, invariants_;
  Weights biases_, readout_;
  Linear gates_, messages_;
  std::vector<int> sent_components_, sent_degrees_;
  std::vector<Product> products_;
};

}  // namespace potfit
