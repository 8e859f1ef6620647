// The kernel for depthwise layers and narrow groups. A thread keeps the spectra of one vector of
// groups' filters, and takes tiles through them, from load to store, within its own cache.
#pragma once

#include "kernels/cpu/simd/transform.h"

namespace halfwave::cpu::HALFWAVE_SET {

template <bool Conjugate>
void multiply(const Complex* a, const Complex* b, int64_t count, Complex* products) {
  for (int64_t i = 0; i < count; ++i) store(products + i, times<Conjugate>(a[i], b[i]));
}

template <bool Conjugate>
void multiply_add(const Complex* a, const Complex* b, int64_t count, Complex* sums) {
  for (int64_t i = 0; i < count; ++i) store(sums + i, add_product<Conjugate>(sums[i], a[i], b[i]));
}

class FusedWorker {
 public:
  FusedWorker(const Pass& pass, int worker)
      : pass_(pass), arena_(pass.own + worker * pass.own_bytes) {}

  [[nodiscard]] bool saw_extremes() const { return transform_.saw_extremes(); }

  // A task is a slice of the rounds, for one vector of groups.
  void run(int64_t task, int64_t slices) {
    const int64_t first_group = task / slices * plan_.groups_in_vector;
    const int64_t slice = task % slices;
    if (std::exchange(first_group_, first_group) != first_group && pass_.result) {
      for (int64_t i = 0; i < sources_ * results_; ++i) {
        transform_.fft(filters(pass_.taps, i), partials_, taps_ + i * tile_.spectrum_pitch);
      }
    }
    const int64_t rounds = plan_.rounds(problem_);
    const int64_t first = rounds * slice / slices;
    for (int64_t round = first; round < rounds * (slice + 1) / slices; ++round) {
      run_round(round, round == first);
    }
    for (int64_t i = 0; pass_.grad_taps && i < sources_ * results_; ++i) {
      transform_.ifft(filters(pass_.grad_taps, i, slice), partials_,
                      grad_taps_ + i * tile_.spectrum_pitch);
    }
  }

 private:
  [[nodiscard]] int groups() const {
    return static_cast<int>(
        std::min<int64_t>(plan_.groups_in_vector, problem_.groups - first_group_));
  }

  // Filter i joins source i / results to result i % results. Each unit's lanes get a copy of the
  // taps, and make their own part of the gradient.
  [[nodiscard]] Bundle filters(const Operand& operand, int64_t i, int64_t slice = 0) const {
    const int64_t outputs = problem_.group_outputs;
    const int64_t output = plan_.backward ? i / results_ : i % results_;
    const int64_t input = plan_.backward ? i % results_ : i / results_;
    Bundle bundle(pass_.map, operand, problem_.groups);
    for (int unit = 0; unit < plan_.units_in_vector; ++unit) {
      const int64_t part = operand.written ? slice * plan_.units_in_vector + unit : 0;
      const int64_t filter = (part * problem_.groups + first_group_) * outputs + output;
      bundle.add(unit * plan_.groups_in_vector, groups(), {filter, input, first_group_},
                 {outputs, 0, 1});
    }
    return bundle;
  }

  [[nodiscard]] Bundle windows(const Operand& operand, int64_t channel, int64_t round) const {
    const int64_t width =
        operand.role == Role::kInput ? problem_.group_inputs : problem_.group_outputs;
    const int64_t tiles = plan_.tiling.count();
    const int64_t first = round * plan_.units_in_vector;
    const int64_t end = std::min(first + plan_.units_in_vector, plan_.units(problem_));
    Bundle bundle(pass_.map, operand, problem_.groups);
    for (int64_t unit = first; unit < end; ++unit) {
      bundle.add(static_cast<int>(unit - first) * plan_.groups_in_vector, groups(),
                 {unit / tiles, first_group_ * width + channel, first_group_}, {0, width, 1},
                 unit % tiles);
    }
    return bundle;
  }

  void run_round(int64_t round, bool first_of_slice) {
    for (int64_t i = 0; i < sources_; ++i) {
      transform_.read(windows(pass_.source, i, round), partials_ + i * tile_.partial);
    }
    for (int64_t i = 0; pass_.grad_taps && i < results_; ++i) {
      transform_.read(windows(pass_.input, i, round), input_partials_ + i * tile_.partial);
    }
    for (int64_t first = 0; first < tile_.spectrum; first += tile_.strip) {
      for (int64_t i = 0; i < sources_; ++i) {
        strips_[i] = transform_.fft_strip(pass_.source.role, partials_ + i * tile_.partial, first,
                                          rooms_ + (i + 1) * tile_.strip);
      }
      if (pass_.grad_taps) correlate_strip(first, first_of_slice);
      if (pass_.result) plan_.backward ? filter_strip<false>(first) : filter_strip<true>(first);
    }
    for (int64_t i = 0; pass_.result && i < results_; ++i) {
      transform_.write(windows(pass_.result, i, round), result_partials_ + i * tile_.partial,
                       load(&squares_[i * kLanes]));
      store(&squares_[i * kLanes], Vector{});
    }
  }

  template <bool Conjugate>
  void filter_strip(int64_t first) {
    const int64_t count = transform_.strip_size(first);
    Complex* sums = problem_.depthwise() ? strips_[0] : rooms_;
    for (int64_t j = 0; j < results_; ++j) {
      for (int64_t i = 0; i < sources_; ++i) {
        const Complex* taps = taps_ + (i * results_ + j) * tile_.spectrum_pitch + first;
        (i == 0 ? multiply<Conjugate> : multiply_add<Conjugate>)(strips_[i], taps, count, sums);
      }
      if (pass_.result.norms.norms != nullptr)
        store(&squares_[j * kLanes], add_squares(load(&squares_[j * kLanes]), sums, count));
      transform_.ifft_strip(pass_.result.role, sums, first, result_partials_ + j * tile_.partial);
    }
  }

  void correlate_strip(int64_t first, bool first_of_slice) {
    const int64_t count = transform_.strip_size(first);
    for (int64_t j = 0; j < results_; ++j) {
      const Complex* input =
          transform_.fft_strip(Role::kInput, input_partials_ + j * tile_.partial, first, rooms_);
      for (int64_t i = 0; i < sources_; ++i) {
        Complex* sums = grad_taps_ + (i * results_ + j) * tile_.spectrum_pitch + first;
        (first_of_slice ? multiply<true> : multiply_add<true>)(input, strips_[i], count, sums);
      }
    }
  }

  const Pass& pass_;
  const Problem& problem_ = pass_.problem;
  const CpuPass& plan_ = pass_.plan;
  const CpuTile& tile_ = pass_.map.tile;
  const int64_t sources_ = plan_.sources(problem_);
  const int64_t results_ = plan_.results(problem_);
  int64_t first_group_ = -1;
  std::vector<Complex*> strips_ = std::vector<Complex*>(sources_);
  std::vector<float> squares_ = std::vector<float>(results_ * kLanes);  // Of each result's spectra.

  // cpu_memory counts these.
  Arena arena_;
  Transform transform_{pass_.map, arena_};
  Complex* rooms_ = arena_.take((sources_ + 1) * tile_.strip);
  Complex* partials_ = arena_.take(sources_ * tile_.partial);
  Complex* result_partials_ =
      problem_.depthwise() ? partials_ : arena_.take(results_ * tile_.partial);
  Complex* taps_ = arena_.take(sources_ * results_ * tile_.spectrum_pitch);
  Complex* input_partials_ = arena_.take(plan_.backward ? results_ * tile_.partial : 0);
  Complex* grad_taps_ = arena_.take(0);
};

inline bool run_fused(const Pass& pass) {
  const int64_t slices = pass.grad_taps ? pass.plan.slices : pass.plan.rounds(pass.problem);
  std::atomic<bool> saw_extremes = false;
  pass.threads.share(pass.plan.group_vectors(pass.problem) * slices,
                     [&](int index, int64_t first, int64_t end) {
                       FusedWorker worker(pass, index);
                       for (int64_t task = first; task < end; ++task) worker.run(task, slices);
                       if (worker.saw_extremes()) saw_extremes = true;
                     });
  return saw_extremes;
}

}  // namespace halfwave::cpu::HALFWAVE_SET
