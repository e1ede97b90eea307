// A whole ensemble of perceptrons, forward and backward.
//
// A task takes one block of one member's rows through every layer, while they are in the cache.
// A hidden layer computes  sums = norm(mask ⊙ (inputs · W + b))  and  units = f(sums), to which
// a residual layer adds its inputs.
//
// Rows come in groups: the values, and then one group of tangents for each direction. Tangents
// meet the same weights, with no bias, and f′(sums of the values) in place of f.
#pragma once

#include "activations.h"
#include "product.h"

namespace mbrl {

constexpr float kNormEpsilon = 1e-5f;

// The extra line keeps a column out of a single cache set. Its last place holds the row's
// 1 / deviation under layer norm.
constexpr Index saved_stride(Index width) { return round_up(width, kPadding) + kPadding; }

// Saved arrays are [members, groups · rows, saved_stride], and null where nothing needs them.
struct Layer {
  Packed weights;     // W on the way forward, and Wᵀ on the way back
  const float* bias;  // [members, width]
  Index width, residual, mask_column;
  float *sums, *units;
  float* deltas;  // the gradient at inputs · W + b
};

struct Network {
  Index members, groups, rows, activation, layer_norm, depth;
  const float* mask;  // [members, rows, Σ hidden widths], or null
  Index mask_width;
  const float* given;  // the inputs on the way forward, the outputs' gradient on the way back
  Index member_stride, row_stride;
  float* result;  // the outputs or the inputs' gradient, dense; null if that is not needed
  // `depth` layers follow, of which the last is the head.
};

// Where the way back needs the sums only for f′(sums), that is saved in their place. A ReLU's
// sums may already share their place with its units.
inline bool saves_slopes(const Network& network) {
  return network.groups == 1 && !network.layer_norm && network.activation != kRelu;
}

// The same rows of each group.
template <class Number>
struct Groups {
  Rows<Number> values;
  Index spacing;  // in rows

  Rows<Number> operator[](Index group) const { return values.from(group * spacing); }
  operator Groups<const float>() const { return {values, spacing}; }
};

struct Block {
  const Network& network;
  const Layer* layers;
  Lookahead& ahead;
  Index member, top, rows, scratch_stride = 0;

  Block(const Network& of, Index task, Lookahead& soon)
      : network(of), layers(items_after<Layer>(of)), ahead(soon) {
    const Index blocks = pieces(of.rows, kBlockRows);
    member = task / blocks;
    top = task % blocks * kBlockRows;
    rows = std::min(kBlockRows, of.rows - top);
    for (Index l = 0; l < of.depth; ++l) {
      scratch_stride = std::max(scratch_stride, saved_stride(layers[l].width));
    }
  }

  Groups<const float> given() const {
    const Source all = {network.given + member * network.member_stride, network.row_stride};
    return {all.from(top), network.rows};
  }

  Groups<float> within(float* array, Index stride) const {
    return {Target{array, stride}.from(member * network.groups * network.rows + top), network.rows};
  }

  // Its place in a saved array or, where there is none, in scratch space.
  Groups<float> place(float* saved, Index width, Scratch otherwise) const {
    if (saved) return within(saved, saved_stride(width));
    return {{scratch(otherwise, network.groups * rows * scratch_stride), scratch_stride}, rows};
  }

  const float* mask(const Layer& layer, Index row) const {
    const Source masks = {network.mask, network.mask_width};
    return masks.from(member * network.rows + top + row, layer.mask_column).data;
  }

  // Asks for all that this block will touch, in the order of a pass forward or back.
  void look_ahead(bool back) const {
    for (Index l = 0; l < network.depth; ++l) {
      const Layer& layer = layers[back ? network.depth - 1 - l : l];
      const Packed& weights = layer.weights;
      // Vector tiles read slowly enough for the processor to fetch the later layers unasked.
      if (weights.data && !top && (!l || amx::kPresent)) {
        ahead.add(weights.panel(member, 0).data,
                  weights.steps() * round_up(weights.columns, kLanes));
      }
      const Index stride = saved_stride(layer.width);
      for (float* saved : {layer.sums, layer.units, layer.deltas}) {
        for (Index group = 0; saved && group < network.groups; ++group) {
          ahead.add(within(saved, stride)[group].data, rows * stride);
        }
      }
    }
  }

  void multiply(Groups<const float> left, const Layer& layer, const float* bias,
                Groups<float> result, bool add = false) const {
    for (Index group = 0; group < network.groups; ++group) {
      const Source start = add ? result[group] : Source{group ? nullptr : bias, 0};
      mbrl::multiply(left[group], rows, layer.weights, member, start, result[group], ahead);
    }
  }
};

inline void apply_mask(float* row, const float* mask, Index width) {
  each_vector(width, [&](Index at, Index lanes) INLINED {
    store(row + at, load(row + at, lanes) * load(mask + at, lanes), lanes);
  });
}

// Two passes over all rows, so that one row's slow square root overlaps with the next row's work.
inline void normalise(Target sums, Index rows, Index width) {
  const Index last = saved_stride(width) - 1;
  const float share = 1.f / width;
  for (Index r = 0; r < rows; ++r) {
    float* row = sums[r];
    Floats sum = {}, squares = {};
    each_vector(width, [&](Index at, Index lanes) INLINED { sum += load(row + at, lanes); });
    const Floats mean = total(sum) * share;
    each_vector(width, [&](Index at, Index lanes) INLINED {
      const Floats centred = first(lanes, load(row + at, lanes) - mean);
      squares += centred * centred;
      store(row + at, centred);
    });
    row[last] = 1 / __builtin_sqrtf(total(squares)[0] * share + kNormEpsilon);
  }
  for (Index r = 0; r < rows; ++r) {
    float* row = sums[r];
    const Floats factor = splat(row[last]);
    for (Index at = 0; at < width; at += kLanes) store(row + at, load(row + at) * factor);
  }
}

// From the gradient at one normalised row to the gradient before the norm, in place.
inline void normalise_back(float* deltas, const float* sums, Index width) {
  Floats sum = {}, along = {};
  each_vector(width, [&](Index at, Index lanes) INLINED {
    const Floats delta = load(deltas + at, lanes);
    sum += delta;
    along += delta * load(sums + at, lanes);
  });
  const float share = 1.f / width, factor = sums[saved_stride(width) - 1];
  sum = total(sum) * share;
  along = total(along) * share;
  for (Index at = 0; at < width; at += kLanes) {
    store(deltas + at, factor * (load(deltas + at) - sum - load(sums + at) * along));
  }
}

// Hidden rows are padded, so the next four work on whole vectors. Nothing reads the spare lanes.
template <class Activation>
void activate(const Block& block, const Layer& layer, Groups<const float> inputs,
              Groups<const float> sums, Groups<float> units) {
  const Index width = layer.width;
  for (Index group = 0; group < block.network.groups; ++group) {
    for (Index r = 0; r < block.rows; ++r) {
      const float *values = sums[0][r], *own = sums[group][r];
      const float* skipped = layer.residual ? inputs[group][r] : nullptr;
      float* row = units[group][r];
      for (Index at = 0; at < width; at += kLanes) {
        const Floats x = load(values + at);
        const Floats y = group ? Activation::times_slope(x, load(own + at)) : Activation::value(x);
        store(row + at, skipped ? y + load(skipped + at) : y);
      }
    }
  }
}

template <class Activation>
void activate_saving_slopes(Index rows, const Layer& layer, Source inputs, Target sums,
                            Target units) {
  const Index width = layer.width;
  for (Index r = 0; r < rows; ++r) {
    const float* skipped = layer.residual ? inputs[r] : nullptr;
    float *own = sums[r], *row = units[r];
    for (Index at = 0; at < width; at += kLanes) {
      const Floats x = load(own + at), y = Activation::value(x);
      store(own + at, Activation::times_slope(x, splat(1)));
      store(row + at, skipped ? y + load(skipped + at) : y);
    }
  }
}

inline void apply_slopes(Index rows, Index width, Source slopes, Source gradients, Target deltas) {
  for (Index r = 0; r < rows; ++r) {
    const float *slope = slopes[r], *from = gradients[r];
    float* row = deltas[r];
    for (Index at = 0; at < width; at += kLanes)
      store(row + at, load(from + at) * load(slope + at));
  }
}

template <class Activation>
void activate_back(const Block& block, const Layer& layer, Groups<const float> sums,
                   Groups<const float> gradients, Groups<float> deltas) {
  const Index width = layer.width;
  for (Index group = 0; group < block.network.groups; ++group) {
    for (Index r = 0; r < block.rows; ++r) {
      const float *values = sums[0][r], *own = sums[group][r], *from = gradients[group][r];
      float *row = deltas[group][r], *of_values = deltas[0][r];
      for (Index at = 0; at < width; at += kLanes) {
        const Floats x = load(values + at), gradient = load(from + at);
        store(row + at, Activation::times_slope(x, gradient));
        if (!group) continue;
        // A tangent also depends on the values, through the slope.
        const Floats bend = gradient * load(own + at) * Activation::curvature(x);
        store(of_values + at, load(of_values + at) + bend);
      }
    }
  }
}

inline void forward_block(const Block& block) {
  const Network& network = block.network;
  Groups<const float> inputs = block.given();
  for (const Layer* layer = block.layers;; ++layer) {
    const float* bias = layer->bias + block.member * layer->width;
    if (layer == block.layers + network.depth - 1) {
      return block.multiply(inputs, *layer, bias, block.within(network.result, layer->width));
    }
    const Groups<float> sums = block.place(layer->sums, layer->width, kSums);
    const Groups<float> units = block.place(layer->units, layer->width, kUnits);
    block.multiply(inputs, *layer, bias, sums);
    for (Index r = 0; network.mask && r < block.rows; ++r) {
      apply_mask(sums[0][r], block.mask(*layer, r), layer->width);
    }
    if (network.layer_norm) normalise(sums[0], block.rows, layer->width);
    with_activation(network.activation, [&](auto activation) {
      using Activation = decltype(activation);
      if (layer->sums && saves_slopes(network)) {
        activate_saving_slopes<Activation>(block.rows, *layer, inputs[0], sums[0], units[0]);
      } else {
        activate<Activation>(block, *layer, inputs, sums, units);
      }
    });
    inputs = units;
  }
}

inline void backward_block(const Block& block) {
  const Network& network = block.network;
  const Layer* layer = block.layers + network.depth - 1;
  Groups<const float> deltas = block.given();
  for (Index group = 0; layer->deltas && group < network.groups; ++group) {
    const Target saved = block.within(layer->deltas, saved_stride(layer->width))[group];
    for (Index r = 0; r < block.rows; ++r) {
      each_vector(layer->width, [&](Index at, Index lanes) INLINED {
        store(saved[r] + at, load(deltas[group][r] + at, lanes));
      });
    }
  }
  // At a layer's units. A residual layer passes it on to its inputs, so it is added to.
  const Groups<float> gradients = block.place(nullptr, 0, kUnits);
  while (layer > block.layers) {
    block.multiply(deltas, *layer, nullptr, gradients, layer->residual);
    --layer;
    const Groups<float> sums = block.within(layer->sums, saved_stride(layer->width));
    const Groups<float> own = block.place(layer->deltas, layer->width, kSums);
    if (saves_slopes(network)) {
      apply_slopes(block.rows, layer->width, sums[0], gradients[0], own[0]);
    } else {
      with_activation(network.activation, [&](auto activation) {
        activate_back<decltype(activation)>(block, *layer, sums, gradients, own);
      });
    }
    for (Index r = 0; r < block.rows; ++r) {
      if (network.layer_norm) normalise_back(own[0][r], sums[0][r], layer->width);
      if (network.mask) apply_mask(own[0][r], block.mask(*layer, r), layer->width);
    }
    deltas = own;
  }
  if (!network.result) return;
  block.multiply(deltas, *layer, nullptr, block.within(network.result, layer->weights.columns));
}

template <bool Back>
void over_blocks(const Network& network, Context& context) {
  const Index tasks = network.members * pieces(network.rows, kBlockRows);
  context.team.share(tasks, [&](Index task) {
    Lookahead ahead;
    const Block block(network, task, ahead);
    const amx::Registers registers(block.layers[network.depth - 1].weights.paired);
    if (!task) block.look_ahead(Back);
    if (task + 1 < tasks) Block(network, task + 1, ahead).look_ahead(Back);
    Back ? backward_block(block) : forward_block(block);
  });
}

}  // namespace mbrl
