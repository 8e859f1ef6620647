// The launches that make one result of a convolution.
#include <cmath>

#include "kernels/core/levels.h"
#include "kernels/passes/plan.h"

namespace halfwave::passes {
namespace {

class Launches {
 public:
  Launches(const Job& job, const Plan& plan, Role made, const Tensors& tensors,
           const Launcher& launch)
      : job_(job),
        route_(job, plan.tilings.making(made), made),
        chunk_(plan.chunks[made]),
        workspace_(route_, chunk_),
        tensors_(tensors),
        launch_(launch) {
    for (const Role role : kResults) {
      for (PassShape& pass : route_.passes[role]) {
        if (pass.result.layout == Layout::kFolded)
          pass.result.element = tensors.values[made].element;
        pass.selective = tensors.wanted != nullptr;
        pass = arranged(pass, job.device);
      }
    }
  }

  void run() const {
    const Chunks whole = route_.whole();
    const Part all{{}, whole};
    measure(route_.signal, all);
    measure(route_.filter, all);
    size_results(level_arguments(all), launch_);
    for_each_chunk(whole.groups, chunk_.groups, [&](Range groups) {
      for_each_chunk(whole.outputs, chunk_.outputs, [&](Range outputs) {
        for_each_chunk(whole.inputs, chunk_.inputs, [&](Range inputs) {
          make({{0, groups.first, outputs.first, inputs.first},
                {0, groups.count, outputs.count, inputs.count}});
        });
      });
    });
  }

 private:
  struct Part {
    Chunks first;
    Chunks count;
  };

  // The filters' spectra serve all the items; or their gradient's sums over them.
  void make(Part part) const {
    const bool of_taps = made_ == Role::kTaps;
    int energies = 0;
    if (!of_taps) transform(Role::kTaps, part);
    for_each_chunk(route_.whole().items, chunk_.items, [&](Range items) {
      part.first.items = items.first;
      part.count.items = items.count;
      energies = transform(route_.signal, part);
      if (of_taps) transform(route_.filter, part);
      if (!route_.fuses()) energies = multiply(part);
      if (!of_taps) finish(part, energies);
    });
    if (of_taps) finish(part, energies);
  }

  void measure(Role role, const Part& all) const {
    const bool narrow_range = route_.transforms[role].operand == Scalar::kFp16;
    measure_planes(route_.passes[role].front().source,
                   {.planes = planes(role, all),
                    .side = tensor(role, all),
                    .partial = reinterpret_cast<Totals*>(tensors_.workspace),
                    .top = role == Role::kTaps ? -1
                           : narrow_range      ? 14
                                               : 0,
                    .by_sum = role == Role::kTaps,
                    .selection = selection(role, all)},
                   job_.device, launch_);
  }

  // Every pass works in place. Returns how many energies each plane's product has left.
  int transform(Role role, const Part& part) const {
    int energies = 0;
    const Transform& own = route_.transforms[role];
    const Side spectrum{.values = spectra(role),
                        .strides = {own.points(1) * own.points(2), own.points(2), 1},
                        .conjugates = made_ == Role::kOutput};
    for (const PassShape& pass : route_.passes[role]) {
      const auto side = [&](const SideShape& shape, Role of) {
        return shape.layout == Layout::kFolded ? tensor(of, part) : spectrum;
      };
      if (pass.forward && pass.inverse) energies = pass.chunks() * pass.threads / 32;
      launch_pass(pass,
                  {.planes = planes(role, part),
                   .source = side(pass.source, role),
                   .result = side(pass.result, made_),
                   .filters = {spectra(Role::kTaps).data, 0, spectra(Role::kTaps).group},
                   .energies = this->energies(),
                   .selection = selection(role, part)},
                  job_.device, launch_);
    }
    return energies;
  }

  [[nodiscard]] int multiply(const Part& part) const {
    const bool of_taps = made_ == Role::kTaps;
    const auto operand = [&](Role role) { return route_.transforms[role].operand; };
    const int64_t terms = terms_of(part.count);
    const bool sums = terms_of(route_.whole()) > 1;
    return multiply_spectra(
        {.first = operand(route_.signal),
         .second = operand(route_.filter),
         .result = operand(made_),
         .conjugates = {of_taps, false},
         .scaled = true,
         .measures = job_.checked()},
        {.factors = as_terms(spectra(route_.signal), spectra(route_.filter)),
         .result = spectra(made_),
         .count = route_.planes(made_, part.count),
         .terms = static_cast<int>(terms),
         .frequencies = static_cast<int>(route_.transforms.taps.points()),
         .factor_sizes = as_terms(sizes(route_.signal, part), sizes(route_.filter, part)),
         .sizes = sizes(made_, part),
         .continues = of_taps && part.first.items > 0,
         .ends = !of_taps || part.first.items + terms == route_.whole().items,
         .energies = energies(),
         .term_weight = !sums     ? 0
                        : of_taps ? 1
                                  : kCoherence * kCoherence,
         .selection = selection(made_, part)},
        workspace_.energy_parts, job_.device, launch_);
  }

  void finish(const Part& part, int energies) const {
    transform(made_, part);
    if (!job_.checked()) return;
    LevelArguments arguments = level_arguments(part);
    arguments.parts = energies;
    const double points = real(route_.transforms.taps.points());
    arguments.energy_gain =
        (made_ == Role::kTaps ? points / round_trip_gain() : 1) / round_trip_gain();
    const int64_t tiles = made_ == Role::kTaps ? 1 : route_.tiling.count();
    arguments.levels = dense_array(tensors_.levels, route_.planes(made_, route_.whole()),
                                   tiles * int64_t{sizeof(Levels<float>)}, made_ == Role::kTaps)
                           .from(within_item(made_, part));
    report_levels(arguments, launch_);
  }

  [[nodiscard]] LevelArguments level_arguments(const Part& part) const {
    const double positions = 2 * real(route_.transforms.taps.points());
    return {.planes = planes(made_, part),
            .factors = as_terms(sizes(route_.signal, part), sizes(route_.filter, part)),
            .terms = static_cast<int>(terms_of(part.count)),
            .sizes = sizes(made_, part),
            .of_taps = made_ == Role::kTaps,
            .peak_weight =
                made_ == Role::kTaps ? 0 : kPeakWeight * std::sqrt(static_cast<float>(positions)),
            .energies = energies(),
            .selection = selection(made_, part)};
  }

  // Stages on tensor cores are unitary, and the others are not normalised.
  [[nodiscard]] double round_trip_gain() const {
    return is_16_bit(job_.precision) ? 1 : real(route_.transforms.taps.points());
  }

  [[nodiscard]] int64_t terms_of(const Chunks& count) const {
    return PerResult<int64_t>{count.inputs, count.outputs, count.items}[made_];
  }

  [[nodiscard]] Terms as_terms(PlaneArray signal, PlaneArray filter) const {
    return {made_ == Role::kTaps ? signal.transposed() : signal,
            made_ == Role::kOutput ? filter : filter.transposed()};
  }

  [[nodiscard]] Planes planes(Role role, const Part& part) const {
    const auto [outers, groups, inners] = route_.planes(role, part.count);
    Planes own{Divisor(outers), groups, Divisor(inners), route_.planes(role, part.first).outer};
    for (int i = 0; i < job_.problem.rank && role != Role::kTaps; ++i)
      own.tiles[kMaxRank - job_.problem.rank + i] = Divisor(route_.tiling.axes[i].count);
    return own;
  }

  // The kernel finds the item itself, from the tile.
  [[nodiscard]] Plane within_item(Role role, const Part& part) const {
    const Plane first = route_.planes(role, part.first);
    return {0, first.group, first.inner};
  }

  // In a weight, a group's outputs lie together.
  static PlaneArray dense_array(void* data, Plane count, int64_t bytes, bool as_weight = false) {
    const int64_t row = count.inner * bytes;
    return {data, as_weight ? row : count.group * row, as_weight ? count.outer * row : row, bytes};
  }

  [[nodiscard]] PlaneArray spectra(Role role) const {
    const Transform& own = route_.transforms[role];
    return dense_array(tensors_.workspace + workspace_.spectra[role], route_.planes(role, chunk_),
                       own.points() * 2 * scalar_bytes(own.operand));
  }

  [[nodiscard]] PlaneArray sizes(Role role, const Part& part) const {
    return dense_array(tensors_.workspace + workspace_.sizes[role],
                       route_.planes(role, route_.whole()), sizeof(Size))
        .from(route_.planes(role, part.first));
  }

  [[nodiscard]] PlaneArray energies() const {
    return dense_array(tensors_.workspace + workspace_.energies, route_.planes(made_, chunk_),
                       int64_t{4} * workspace_.energy_parts);
  }

  [[nodiscard]] Side tensor(Role role, const Part& part) const {
    const TensorView& view = tensors_.values[role];
    const Plane count = route_.planes(role, route_.whole());
    const int64_t bytes = scalar_bytes(view.element);
    const int64_t by_group =
        role == Role::kTaps ? count.outer * view.item_stride : count.inner * view.channel_stride;
    const Plane first = within_item(role, part);
    Side side{.values = PlaneArray{view.data, view.item_stride * bytes, by_group * bytes,
                                   view.channel_stride * bytes}
                            .from(first),
              .sizes = sizes(role, part)};
    for (int axis = 0; axis < kMaxRank; ++axis) {
      side.lengths[axis] = static_cast<int>(view.sizes[axis]);
      side.strides[axis] = static_cast<int>(view.strides[axis]);
    }
    if (role != made_) return side;
    side.gain = 1 / round_trip_gain();
    if (tensors_.bias) {
      const int64_t step = tensors_.bias.channel_stride * bytes;
      side.bias = PlaneArray{tensors_.bias.data, 0, count.inner * step, step}.from(first);
    }
    return side;
  }

  [[nodiscard]] Selection selection(Role role, const Part& part) const {
    if (tensors_.wanted == nullptr) return {};
    const int64_t groups = job_.problem.groups;
    bool* const of_groups = const_cast<bool*>(tensors_.wanted) + 1 + part.first.groups;
    return {tensors_.wanted, role == Role::kTaps ? PlaneArray{of_groups, 0, 1}
                                                 : PlaneArray{of_groups + groups, groups, 1}};
  }

  const Job& job_;
  Route route_;
  Role made_ = route_.made;
  const Chunks& chunk_;
  Workspace workspace_;
  const Tensors& tensors_;
  const Launcher& launch_;
};

}  // namespace

void convolve(const Job& job, const Plan& plan, Role made, const Tensors& tensors,
              const Launcher& launch) {
  Launches(job, plan, made, tensors, launch).run();
}

}  // namespace halfwave::passes
