// The error of spectral_conv. docs/internals/numerics.md derives it.
//
// Modes are normalised here so that the whole transform would be unitary.
#include <ATen/ops/einsum.h>
#include <ATen/ops/linalg_matrix_norm.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>
#include <c10/util/accumulate.h>

#include <cmath>
#include <numbers>

#include "kernels/fft/plan.h"
#include "ops/src/error/factors.h"
#include "ops/src/error/norms.h"
#include "ops/src/formats.h"
#include "ops/src/modes/layer.h"
#include "ops/src/modes/transform.h"

namespace halfwave::modes {
namespace {

constexpr double kRootOf2 = std::numbers::sqrt2;

// One product with a table, whose operand is rounded to `format`. The table serves so many `rows`.
RelativeError table_error(const at::Tensor& exact, int64_t rows, int64_t period, Format format,
                          Format sums, bool split) {
  const auto norm = [&](const at::Tensor& table) {
    return at::linalg_matrix_norm(table, 2).item<double>() * std::sqrt(real(rows) / real(period));
  };
  const at::Tensor used = at::view_as_complex(round_values(at::view_as_real(exact), format));
  const int terms = static_cast<int>(std::max(exact.size(0), 2 * exact.size(1)) + rows);
  // It counts the kernels' phases, and in fp32 their split operands.
  const double phases = format.fits_in(kFp32) ? 0x1p-20 + 0x1p-29 * real(exact.size(1)) : 0;
  const double rounding = format.unit_roundoff() + phases + 8 * sums.unit_roundoff();
  return {norm(used.sub(exact)) + norm(used) * rounding +
          2 * norm(used.abs()) * stage_sums_error(sums, terms, split).bound};
}

// Of either transform, relative to its operand's norm.
double transform_error(const Transform& transform) {
  const Format format = transform.operands;
  const Format sums = format.fits_in(kFp32) ? kFp32 : format_of(modes_dtype(transform.dtype));
  const bool split = format == kFp32 && !transform.device.is_cpu();
  const double points = real(c10::multiply_integers(transform.sizes));
  // The lowest place of a scaled peak is 2^2, or for a narrower format the top of its range.
  const double underflow = (split ? kFp16 : format).smallest_subnormal() * std::sqrt(points) /
                           (format.max_exponent() > 2 ? 4 : 1);
  RelativeError error{4 * underflow};
  if (transform.by_fft()) {
    // An assumption, as for every FFT library. A large prime takes two transforms and a chirp.
    const double each_level = transform.rounds() ? 2.5 : 7;
    for (const int64_t size : transform.sizes) {
      const bool smooth = !fft_choices(size, 1, kH200).empty();
      error = error + roundings(format, each_level * (smooth ? 1 : 8) * std::log2(4 * size), 0);
    }
    return (error + roundings(sums, 4, 0)).bound;
  }
  const Truncation own = transform.planes();
  const int64_t window = own.width() + kSectorBytes / 2;
  error = error + table_error(waves(window, 1, 0, own.across_modes, own.length),
                              own.height > 0 ? 1 : own.rows(), own.length, format, sums, split);
  for (int64_t axis = 0; axis + 1 < transform.rank(); ++axis) {
    const int64_t size = transform.sizes[axis];
    const int64_t kept = transform.kept[axis];
    error = error + table_error(waves(size, 1, -(kept / 2), kept, size), 1, size,
                                axis + 2 == transform.rank() ? format : sums, sums, split);
  }
  return error.bound;
}

class Model {
 public:
  explicit Model(const Layer& layer)
      : layer_(layer),
        transform_(transform_of(layer.input.scalar_type(), layer.precision)),
        sums_(format_of(modes_dtype(transform_.dtype))),
        root_points_(std::sqrt(real(c10::multiply_integers(transform_.sizes)))),
        epsilon_(transform_error(transform_)) {}

  // An operand's modes, as [batch, groups, channels, modes], and the norms of their errors.
  struct Operand {
    at::Tensor modes;
    at::Tensor error;
  };

  // `given` is what autocast made `samples` from.
  [[nodiscard]] Operand operand(const at::Tensor& samples, const at::Tensor& given) const {
    const at::Tensor exact = given.to(at::kDouble);
    const at::Tensor modes =
        at::view_as_complex(layer_.in_groups(analyse(transform_of(at::kDouble, "auto"), exact)));
    const at::Tensor error = plane_norms(samples)
                                 .mul(epsilon_)
                                 .add(plane_norms(samples.to(at::kDouble).sub(exact)))
                                 .add(floor());
    return {modes.div(root_points_), error.view(modes.sizes().slice(0, 3))};
  }

  // `filters` are [terms, groups, channels, modes]. The result is rounded to each of `dtypes`.
  [[nodiscard]] at::Tensor filtered(const Operand& source, const at::Tensor& filters,
                                    const at::Tensor& bias,
                                    at::ArrayRef<at::ScalarType> dtypes) const {
    const at::Tensor mixed = at::einsum("bgtf,tgcf->bgcf", {source.modes, filters});
    const at::Tensor moduli = filters.abs();
    const at::Tensor one_by_one = at::einsum("bgt,tgc->bgc", {source.error, moduli.amax(3)});
    const at::Tensor together =
        l2_norms(source.error).unsqueeze(2).mul(l2_norms(moduli.movedim(0, 3)).amax(2));
    const at::Tensor of_sources = one_by_one.minimum(together);
    const at::Tensor terms = l2_norms(at::einsum("bgtf,tgcf->bgcf", {source.modes.abs(), moduli}));
    const at::Tensor in_modes = of_sources.add(terms.add(of_sources), sum_error(filters.size(0)));
    at::Tensor error = in_modes.mul(kRootOf2)
                           .add(l2_norms(mixed).add(in_modes), 2 * epsilon_)
                           .add(floor())
                           .flatten(1);

    Transform back = transform_of(at::kDouble, "auto");
    back.weighted = true;
    const at::Tensor exact = synthesise(
        back, at::view_as_real(mixed.mul(root_points_)).flatten(1, 2).unflatten(2, layer_.kept),
        bias);
    if (bias.defined()) error = error.add(bias.abs(), 2 * sums_.unit_roundoff() * root_points_);
    error = unless_overflowing(error, terms.flatten(1).mul(2 * root_points_), sums_);
    for (const at::ScalarType dtype : dtypes)
      error = with_final_rounding(ErrorKind::kBound, format_of(dtype), error, exact);
    return error;
  }

  // A mode that stands for two has twice the product.
  [[nodiscard]] at::Tensor weight_gradient(const Operand& x, const Operand& dy) const {
    const auto over_items = [](const at::Tensor& a, const at::Tensor& b) {
      return at::einsum("bgt,bgc->tgc", {a, b});
    };
    const at::Tensor of_sources = over_items(x.error, dy.modes.abs().amax(3).add(dy.error))
                                      .add(over_items(x.modes.abs().amax(3), dy.error));
    const at::Tensor terms =
        l2_norms(at::einsum("bgtf,bgcf->tgcf", {x.modes.abs(), dy.modes.abs()}));
    const Format stored = format_of(c10::toRealValueType(layer_.weight.scalar_type()));
    const at::Tensor error =
        of_sources.add(terms.add(of_sources), sum_error(x.modes.size(0)) + stored.unit_roundoff())
            .mul(2)
            .add(real(x.modes.size(3) * x.modes.size(0)) *
                 std::max(stored.smallest_subnormal(), sums_.smallest_subnormal()));
    return unless_overflowing(error, terms.mul(2).add(error), std::min(stored, sums_))
        .reshape(layer_.weight.sizes().slice(0, layer_.depthwise ? 1 : 2));
  }

 private:
  [[nodiscard]] Transform transform_of(at::ScalarType dtype, std::string_view precision) const {
    return {layer_.input.sizes().slice(2), layer_.kept, dtype, /*weighted=*/false, precision,
            layer_.input.device()};
  }

  // It counts the weight's cast too.
  [[nodiscard]] double sum_error(int64_t terms) const {
    return std::expm1(kRootOf2 * real(2 * terms + 4) * sums_.unit_roundoff());
  }

  // What underflow may add: every sample's share in every mode can be lost.
  [[nodiscard]] double floor() const {
    const Format narrowest = transform_.operands.fits_in(kFp32) ? kFp32 : sums_;
    return 4 * narrowest.smallest_subnormal() * std::pow(root_points_, 4) *
           real(layer_.input.size(1));
  }

  const Layer& layer_;
  Transform transform_;
  Format sums_;
  double root_points_;
  double epsilon_;
};

}  // namespace

ErrorNorms error_bound(const Layer& layer, const at::Tensor& given, const at::Tensor& grad_output) {
  const at::Tensor& input = layer.input;
  at::DimVector sizes(input.sizes());
  sizes[1] = layer.outputs().expect_int();
  TORCH_CHECK_VALUE(!grad_output.defined() || (grad_output.sizes() == at::IntArrayRef(sizes) &&
                                               grad_output.scalar_type() == input.scalar_type() &&
                                               grad_output.device() == input.device()),
                    "grad_output must be like the result, which is ", input.scalar_type(), " ",
                    sizes, " on ", input.device());
  if (input.numel() == 0 || sizes[1] == 0) {
    const auto zeros = [&](at::IntArrayRef each) { return input.new_zeros(each, at::kDouble); };
    const at::Tensor output = zeros({sizes[0], sizes[1]});
    if (!grad_output.defined()) return {output, {}, {}};
    return {output, zeros(input.sizes().slice(0, 2)),
            zeros(layer.weight.sizes().slice(0, layer.depthwise ? 1 : 2))};
  }
  const Model model(layer);
  const at::Tensor filters = at::view_as_complex(layer.filters(at::kDouble));
  const Model::Operand x = model.operand(input, given);
  ErrorNorms norms;
  norms.output = model.filtered(x, filters, in_float64(layer.bias.value_or(at::Tensor())),
                                input.scalar_type());
  if (!grad_output.defined()) return norms;
  const Model::Operand dy = model.operand(grad_output, grad_output);
  norms.grad_input = model.filtered(dy, filters.transpose(0, 2).conj_physical(), {},
                                    {input.scalar_type(), given.scalar_type()});
  norms.grad_weight = model.weight_gradient(x, dy);
  return norms;
}

}  // namespace halfwave::modes
