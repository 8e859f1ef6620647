// The launches that make one result of a convolution.
#include <cmath>

#include "kernels/core/levels.h"
#include "kernels/passes/plan.h"

namespace halfwave::passes {
namespace {

struct Part {
  Chunks first;
  Chunks count;
};

class Launches {
 public:
  // One that follows a `leader` takes the signal's spectra from it, and the workspace after its.
  Launches(const Job& job, const Plan& plan, Role made, const Chunks& chunk, const Tensors& tensors,
           const Runner& runner, const Launches* leader = nullptr)
      : job_(job),
        route_(job, plan.tilings.making(made), made, leader != nullptr),
        chunk_(chunk),
        workspace_(route_, chunk_),
        tensors_(tensors),
        runner_(runner),
        leader_(leader),
        memory_(runner.workspace + (leader != nullptr ? leader->workspace_.bytes : 0)) {
    for (const Role role : kResults) {
      for (PassShape& pass : route_.passes[role]) {
        pass.selective = tensors.wanted != nullptr;
        pass = arranged(pass, job.device);
      }
    }
  }

  // The filters' spectra serve all the items; or their gradient's sums over them.
  static void run(std::span<const Launches* const> results) {
    const Chunks whole = results[0]->route_.whole();
    const Chunks& chunk = results[0]->chunk_;
    for (const Launches* each : results) each->find_sizes({{}, whole});
    for_each_chunk(whole.groups, chunk.groups, [&](Range groups) {
      for_each_chunk(whole.outputs, chunk.outputs, [&](Range outputs) {
        for_each_chunk(whole.inputs, chunk.inputs, [&](Range inputs) {
          for_each_chunk(whole.items, chunk.items, [&](Range items) {
            for (const Launches* each : results) {
              each->make({{items.first, groups.first, outputs.first, inputs.first},
                          {items.count, groups.count, outputs.count, inputs.count}});
            }
          });
        });
      });
    });
  }

 private:
  void find_sizes(const Part& all) const {
    if (leader_ == nullptr) measure(route_.signal, all);
    measure(route_.filter, all);
    size_results(level_arguments(all), launch_);
  }

  void make(const Part& part) const {
    const bool of_taps = made_ == Role::kTaps;
    if (of_taps || part.first.items == 0) transform(route_.filter, part);
    if (leader_ == nullptr) transform(route_.signal, part);
    int energies = 0;
    if (route_.fuses()) {
      const PassShape& middle = route_.passes[made_].front();
      energies = middle.chunks() * middle.threads / 32;
    } else {
      energies = multiply(part);
    }
    if (!of_taps || is_last(part)) finish(part, energies);
  }

  [[nodiscard]] bool is_last(const Part& part) const {
    return part.first.items + part.count.items == route_.whole().items;
  }

  void measure(Role role, const Part& all) const {
    const bool narrow_range = route_.transforms[role].operand == Scalar::kFp16;
    measure_planes(route_.tensors[role],
                   {.planes = planes(role, all),
                    .side = tensor(role, all),
                    .partial = reinterpret_cast<Size*>(memory_),
                    .top = role == Role::kTaps ? -1
                           : narrow_range      ? 14
                                               : 0,
                    .by_sum = role == Role::kTaps,
                    .selection = selection(role, all)},
                   job_.device, launch_);
  }

  // Every pass works in place, but for one that weaves.
  void transform(Role role, const Part& part) const {
    if (route_.uses_library()) return call_library(role, part);
    const Transform& own = route_.transforms[role];
    const PlaneArray values = spectra(route_.fuses() && role == made_ ? route_.signal : role, part);
    const PlaneArray taps = spectra(Role::kTaps, part);
    const PlaneArray filters{memory_ + workspace_.filters, 0, taps.group};
    const auto side = [&](const SideShape& shape) {
      if (shape.layout == Layout::kFolded) return tensor(role, part);
      return Side{.values = shape.woven > 0 ? filters : values,
                  .strides = {own.points(1) * own.points(2), own.points(2), 1},
                  .conjugates = made_ == Role::kOutput};
    };
    for (const PassShape& pass : route_.passes[role]) {
      const bool reads_signal = pass.filters && pass.source.layout == Layout::kFolded;
      launch_pass(pass,
                  {.planes = planes(role, part),
                   .source = reads_signal ? tensor(route_.signal, part) : side(pass.source),
                   .result = side(pass.result),
                   .filters = filters,
                   .energies = energies(),
                   .selection = selection(role, part)},
                  job_.device, launch_);
    }
  }

  void call_library(Role role, const Part& part) const {
    const Launches& owner = leader_ != nullptr ? *leader_ : *this;
    const EmbedArguments arguments{
        planes(role, part), tensor(role, part),
        dense_array(owner.memory_ + owner.workspace_.periods, route_.planes(role, part.count),
                    job_.sums().bytes() * route_.positions())};
    const bool inverse = role == made_;
    if (!inverse)
      embed_planes({route_.tensors[role], scalar_of(job_.sums()), false}, arguments, launch_);
    runner_.library(arguments.periods.data, spectra(role, part).data, arguments.planes.count(),
                    inverse);
    if (inverse)
      embed_planes({route_.tensors[role], scalar_of(job_.sums()), true}, arguments, launch_);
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
         .conjugates = {of_taps, made_ == Role::kOutput},
         .scaled = true,
         .measures = job_.checked()},
        {.factors = as_terms(spectra(route_.signal, part), spectra(route_.filter, part)),
         .result = spectra(made_, part),
         .count = route_.planes(made_, part.count),
         .terms = static_cast<int>(terms),
         .frequencies = static_cast<int>(route_.transforms.taps.points()),
         .factor_sizes = as_terms(sizes(route_.signal, part), sizes(route_.filter, part)),
         .sizes = sizes(made_, part),
         .continues = of_taps && part.first.items > 0,
         .ends = !of_taps || is_last(part),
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
    const double spread =
        made_ == Role::kTaps ? real(route_.transforms.taps.points()) / round_trip_gain() : 1;
    // A library's half spectrum stands for at most twice its energy.
    arguments.energy_gain =
        static_cast<float>((route_.uses_library() ? 2 : spread) / round_trip_gain());
    const int64_t tiles = made_ == Role::kTaps ? 1 : route_.tiling.count();
    arguments.levels = dense_array(tensors_.levels, route_.planes(made_, route_.whole()),
                                   tiles * 3 * job_.sums().bytes(), made_ == Role::kTaps)
                           .from(within_item(made_, part));
    report_levels(arguments, job_.sums() == kFp64, launch_);
  }

  [[nodiscard]] LevelArguments level_arguments(const Part& part) const {
    const bool sees_peaks = made_ != Role::kTaps && !route_.uses_library();
    return {.planes = planes(made_, part),
            .factors = as_terms(sizes(route_.signal, part), sizes(route_.filter, part)),
            .terms = static_cast<int>(terms_of(part.count)),
            .sizes = sizes(made_, part),
            .of_taps = made_ == Role::kTaps,
            .peak_weight =
                sees_peaks ? kPeakWeight * std::sqrt(static_cast<float>(route_.positions())) : 0,
            .energies = energies(),
            .selection = selection(made_, part)};
  }

  // Stages on tensor cores are nearly unitary, and the others are not normalised.
  [[nodiscard]] double round_trip_gain() const {
    return is_16_bit(job_.precision) ? std::pow(route_.transforms[route_.signal].gain(), 2)
                                     : real(route_.positions()) / (route_.uses_library() ? 1 : 2);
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

  [[nodiscard]] PlaneArray spectra(Role role, const Part& part) const {
    if (leader_ != nullptr && role == route_.signal) return leader_->spectra(role, part);
    const Transform& own = route_.transforms[role];
    return dense_array(memory_ + workspace_.spectra[role], route_.planes(role, part.count),
                       own.points() * 2 * scalar_bytes(own.operand));
  }

  [[nodiscard]] PlaneArray sizes(Role role, const Part& part) const {
    if (leader_ != nullptr && role == route_.signal) return leader_->sizes(role, part);
    return dense_array(memory_ + workspace_.sizes[role], route_.planes(role, route_.whole()),
                       sizeof(Size))
        .from(route_.planes(role, part.first));
  }

  [[nodiscard]] PlaneArray energies() const {
    return dense_array(memory_ + workspace_.energies, route_.planes(made_, chunk_),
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
  const Runner& runner_;
  const Launcher& launch_ = runner_.launch;
  const Launches* leader_;
  std::byte* memory_;
};

}  // namespace

void convolve(const Job& job, const Plan& plan, Role made, const Tensors& tensors,
              const Runner& runner) {
  const Launches only(job, plan, made, plan.chunks[made], tensors, runner);
  Launches::run(std::array{&only});
}

void make_gradients(const Job& job, const Plan& plan, const Tensors& of_taps,
                    const Tensors& of_input, const Runner& runner) {
  const Chunks& chunk = plan.joint.value();
  const Launches leader(job, plan, Role::kTaps, chunk, of_taps, runner);
  const Launches follower(job, plan, Role::kInput, chunk, of_input, runner, &leader);
  Launches::run(std::array{&leader, &follower});
}

}  // namespace halfwave::passes
