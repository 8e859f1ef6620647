// torch.fft's arguments, and its errors: the named axes are cut or padded, and moved to the end.
#include <ATen/ops/constant_pad_nd.h>
#include <halfwave/fft.h>
#include <torch/library.h>

#include <algorithm>
#include <numeric>

#include "ops/src/fft/operator.h"

namespace halfwave::fft {
namespace {

struct NamedAxis {
  int64_t dim;
  c10::SymInt length;
};

// A `rank` of 0 is for the forms that take any number of axes.
std::vector<NamedAxis> named_axes(const at::Tensor& input, at::OptionalSymIntArrayRef s,
                                  at::OptionalIntArrayRef dims, int64_t rank, bool is_irfft) {
  TORCH_CHECK_VALUE(!s || !dims || s->size() == dims->size(),
                    "When given, dim and shape arguments must have the same length");
  const int64_t count = dims ? std::ssize(*dims) : s ? std::ssize(*s) : input.dim();
  TORCH_CHECK_VALUE(dims || count <= input.dim(), "Got shape with ", count,
                    " values but input tensor only has ", input.dim(), " dimensions.");
  std::vector<NamedAxis> axes;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t given = dims ? (*dims)[i] : i - count;
    const int64_t least = given < 0 ? -given : given + 1;
    TORCH_CHECK_INDEX(
        least <= input.dim(),
        input.dim() == 0 ? "Dimension specified as " : "Dimension out of range: got ", given,
        input.dim() == 0 ? " but tensor has no dimensions" : "", ". input must have at least ",
        least, least == 1 ? " axis" : " axes",
        input.key_set().has(c10::DispatchKey::FuncTorchBatched) ? " beside the mapped one" : "");
    const int64_t dim = given < 0 ? given + input.dim() : given;
    TORCH_CHECK_VALUE(std::ranges::count(axes, dim, &NamedAxis::dim) == 0,
                      "FFT dims must be unique");
    c10::SymInt length = input.sym_size(dim);
    if (is_irfft && i + 1 == count) length = 2 * (length - 1);
    if (s && (rank == 1 || (*s)[i] != -1)) length = (*s)[i];
    TORCH_CHECK_VALUE(length >= 1, "Invalid number of data points (", length,
                      ") specified: a transformed axis must not be empty");
    axes.push_back({dim, length});
  }
  return axes;
}

at::Tensor resized(const at::Tensor& input, int64_t dim, const c10::SymInt& length) {
  if (input.sym_size(dim) == length) return input;
  if (input.sym_size(dim) > length) return input.narrow_symint(dim, 0, length);
  c10::SymDimVector amounts(2 * (input.dim() - dim), 0);
  amounts.back() = length - input.sym_size(dim);
  return at::constant_pad_nd_symint(input, amounts);
}

at::Tensor transform(const at::Tensor& input, at::OptionalSymIntArrayRef s,
                     at::OptionalIntArrayRef dims, std::string_view norm,
                     std::string_view precision, int64_t rank, bool real, bool inverse) {
  TORCH_CHECK_VALUE(!real || inverse || !input.is_complex(),
                    rank == 1 ? "rfft expects a real" : "rfftn expects a real-valued",
                    " input tensor, but got ", input.scalar_type());
  std::vector<NamedAxis> axes = named_axes(input, s, dims, rank, real && inverse);
  if (axes.empty()) {
    TORCH_CHECK_VALUE(!real, inverse ? "irfftn" : "rfftn", " must transform at least one axis");
    return dispatch(input.unsqueeze(-1), 1, inverse, norm, precision).squeeze(-1);
  }
  // Only the halved axis has a place of its own, so the others may need no move.
  std::ranges::sort(axes.begin(), axes.end() - int{real}, {}, &NamedAxis::dim);
  at::Tensor data = input;
  at::DimVector named;
  for (const auto& [dim, length] : axes) {
    const bool halved = real && inverse && dim == axes.back().dim;
    data = resized(data, dim, halved ? length / 2 + 1 : length);
    named.push_back(dim);
  }
  at::DimVector last(axes.size());
  std::iota(last.begin(), last.end(), input.dim() - std::ssize(axes));
  const auto run = [&](const at::Tensor& ordered) {
    return dispatch(ordered, std::ssize(axes), inverse, norm, precision,
                    real ? axes.back().length : 0);
  };
  return named == last ? run(data) : run(data.movedim(named, last)).movedim(last, named);
}

at::Tensor with_options(const at::Tensor& input, const FftOptions& options, int64_t rank, bool real,
                        bool inverse) {
  TORCH_CHECK_VALUE(
      rank == 1 ? !options.s() && !options.dims() : !options.n() && options.dim() == -1,
      "n and dim are for the transforms of one axis, and s and dims for the others");
  std::optional<std::vector<int64_t>> s = options.s();
  std::optional<std::vector<int64_t>> dims = options.dims();
  if (options.n()) s = {{*options.n()}};
  if (rank == 1) dims = {{options.dim()}};
  if (rank == 2 && !dims) dims = {{-2, -1}};
  return transform(input,
                   s ? at::OptionalSymIntArrayRef(c10::fromIntArrayRefSlow(*s)) : std::nullopt,
                   dims ? at::OptionalIntArrayRef(*dims) : std::nullopt, options.norm(),
                   options.precision(), rank, real, inverse);
}

}  // namespace

#define HALFWAVE_TRANSFORMS(name, rank, real)                              \
  at::Tensor name(const at::Tensor& input, const FftOptions& options) {    \
    return with_options(input, options, rank, real, /*inverse=*/false);    \
  }                                                                        \
  at::Tensor i##name(const at::Tensor& input, const FftOptions& options) { \
    return with_options(input, options, rank, real, /*inverse=*/true);     \
  }

HALFWAVE_TRANSFORMS(fft, 1, false)
HALFWAVE_TRANSFORMS(fft2, 2, false)
HALFWAVE_TRANSFORMS(fftn, 0, false)
HALFWAVE_TRANSFORMS(rfft, 1, true)
HALFWAVE_TRANSFORMS(rfft2, 2, true)
HALFWAVE_TRANSFORMS(rfftn, 0, true)

TORCH_LIBRARY_FRAGMENT(halfwave, library) {
  library.def(
      "_transform(Tensor input, SymInt[]? s, int[]? dims, str norm, str precision, int rank, "
      "bool real, bool inverse) -> Tensor",
      TORCH_FN(transform), {at::Tag::pt2_compliant_tag});
}

}  // namespace halfwave::fft
