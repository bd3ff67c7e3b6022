// A network's functions of an edge's length, and the counts of neighbors that switch it off.
#pragma once

#include "curves.hpp"
#include "expansion.hpp"

namespace potfit {

// An atom's energy is `share` times what the layers give, plus `rest`.
struct Switch {
  double share = 0, rest = 0;
  // The derivatives of the share, and of the rest by the coordination.
  double by_density = 0, by_coordination = 0, rest_by_coordination = 0;
  Matrix derivatives;  // (2, edges) of the density and of the coordination by each length.

  // Adds to the gradient by each edge's length, where the layers gave `learned`.
  void backward(Real* by_lengths, int width, double learned) const {
    const Real first = Real(learned * by_density);
    const Real second = Real(learned * by_coordination + rest_by_coordination);
    for (int index = 0; index < width; index += kLanes)
      at(by_lengths + index) +=
          first * at(derivatives[0] + index) + second * at(derivatives[1] + index);
  }
};

class Radial {
 public:
  explicit Radial(Reader& reader)
      : cutoff(Real(reader.number())),
        functions(reader.integer()),
        fade_power_(reader.integer()),
        closest_(reader.array()),
        closest_share_(Real(reader.number())),
        steepness_(reader.number()),
        binding_(reader.array()),
        least_(reader.array()) {}

  int elements() const { return closest_.rows; }
  double binding(int species) const { return binding_[species]; }

  // Fills the expansion's basis, which includes the fade, and sets the atom's switch.
  void expand(Expansion& expansion, Switch& out) const {
    out.derivatives.reshape(2, expansion.width);
    const double* closest = closest_.row(0, expansion.own);
    Vector density{}, coordination{};
    for (int index = 0; index < expansion.width; index += kLanes) {
      const Vector lengths = expansion.lengths(index);
      Vector seen = lengths, by_length = filled(1), limits{};
      for (int lane = 0; lane < std::min(kLanes, expansion.count - index); ++lane) {
        limits[lane] = Real(closest[expansion.edges.first[index + lane].species]);
        if (lengths[lane] >= limits[lane]) continue;
        const Curve held = held_apart(lengths[lane], limits[lane]);
        seen[lane] = Real(held.value);
        by_length[lane] = Real(held.derivative);
      }
      const Vector scaled = seen > cutoff ? filled(1) : seen / cutoff;
      const Vector nearness = 1 - scaled * scaled, cube = nearness * nearness * nearness;
      fill_basis(expansion, index, scaled, by_length / cutoff);
      density += cube * nearness;
      at(out.derivatives[0] + index) = cube * scaled * by_length * (-8 / cutoff);

      const Vector shortest = limits / closest_share_, per_length = 1 / (cutoff - shortest);
      const Vector place = (lengths - shortest) * per_length, rise = 1 - place * place;
      const Vector order = rise < 0 ? Vector{} : rise;
      coordination += order * order * order;
      at(out.derivatives[1] + index) = -6 * order * order * place * per_length;
    }
    set_switch(out, expansion.own, sum(density), sum(coordination));
  }

  Real cutoff;
  int functions;

 private:
  void fill_basis(Expansion& expansion, int index, Vector scaled, Vector by_length) const {
    const Vector nearness = 1 - scaled * scaled, inverse = 1 / scaled;
    Vector lower = Real(0.5) * inverse;
    for (int power = 1; power < fade_power_; ++power) lower *= nearness;
    const Vector envelope = lower * nearness, swing = Real(kPi) * envelope * by_length;
    const Vector decline =
        -by_length * (Real(2 * fade_power_) * scaled * lower + envelope * inverse);

    Vector half_sine, half_cosine;
    sine_and_cosine(Real(kPi / 2) * scaled, half_sine, half_cosine);
    const Vector step_sine = 2 * half_sine * half_cosine;
    const Vector step_cosine = (half_cosine - half_sine) * (half_cosine + half_sine);
    Vector sine = step_sine, cosine = step_cosine;
    for (int function = 0; function < functions; ++function) {
      at(expansion.basis[function] + index) = envelope * sine;
      at(expansion.basis_derivatives[function] + index) =
          decline * sine + Real(function + 1) * swing * cosine;
      const Vector next = sine * step_cosine + cosine * step_sine;
      cosine = cosine * step_cosine - sine * step_sine;
      sine = next;
    }
  }

  void set_switch(Switch& out, int species, double density, double coordination) const {
    const double least = least_[species], onset = std::min(least / 2, 1.0);
    const double bound = -std::expm1(-steepness_ * density);
    Curve learned{1, 0};
    double per_bond = 0;
    if (least > 0) {
      learned = smooth_step((coordination - onset) / (least - onset));
      learned.derivative /= least - onset;
      per_bond = binding_[species] / least;
    }
    out.share = bound * learned.value;
    out.rest = (1 - learned.value) * per_bond * coordination;
    out.by_density = steepness_ * (1 - bound) * learned.value;
    out.by_coordination = bound * learned.derivative;
    out.rest_by_coordination = per_bond * (1 - learned.value - learned.derivative * coordination);
  }

  int fade_power_;
  Array closest_;  // (elements, elements)
  Real closest_share_;
  double steepness_;
  Array binding_, least_;  // (elements)
};

}  // namespace potfit
