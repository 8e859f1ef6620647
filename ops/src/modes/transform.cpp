// Chooses how the lowest modes are found, and adds a volume's depth.
#include "ops/src/modes/transform.h"

#include <ATen/ops/add.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>
#include <c10/util/accumulate.h>

#include "kernels/core/planning/chunks.h"
#include "ops/src/conv/selection.h"
#include "ops/src/engines/common/lasting.h"
#include "ops/src/engines/common/numerics.h"
#include "ops/src/fallback.h"
#include "ops/src/fft/route.h"
#include "ops/src/formats.h"

namespace halfwave::modes {
namespace {

bool has_kernels(const Transform& transform, Format operands) {
  return gpu::serves(transform.device) && transform.dtype != at::kDouble &&
         (is_16_bit(operands) || operands == kFp32) &&
         is_supported(transform.planes(), operand_of(operands), gpu::describe(transform.device));
}

// Returns whether `run` has run.
template <class Run>
bool try_kernels(Run run) {
  try {
    run();
    return true;
  } catch (const KernelError& error) {
    warn_of_fallback(error);
    return false;
  }
}

bool on_tensor_cores(const Transform& transform, const at::Tensor& planes) {
  return has_kernels(transform, transform.operands) && planes.size(0) <= kMostPlanes;
}

// Where the kernels have failed, "auto" has nothing to simulate.
Transform for_products(Transform transform) {
  if (!transform.named) transform.operands = format_of(modes_dtype(transform.dtype));
  return transform;
}

// Takes so many planes at a time that their copies stay small beside the tensors.
template <class Visit>
void in_chunks(const Transform& transform, int64_t planes, int64_t samples, Visit visit) {
  constexpr int64_t kCopies = 4;
  const int64_t room =
      std::min(workspace_limit(), int64_t{transform.device.is_cpu() ? 8 : 512} << 20);
  const auto bytes = static_cast<int64_t>(kCopies * samples * c10::elementSize(transform.sums()));
  for_each_chunk(planes, std::max<int64_t>(room / bytes, 1), visit);
}

// [planes, depth, modes, 2] to [planes, kept depth, modes, 2], or back.
at::Tensor along_depth(const Transform& transform, const at::Tensor& modes, bool inverse) {
  const int64_t depth = transform.sizes[0];
  const int64_t kept = transform.kept[0];
  static auto& cache = *new TableCache<std::tuple<int64_t, int64_t, bool, at::ScalarType>>();
  const at::Tensor table =
      cache.get({depth, kept, transform.weighted, modes.scalar_type()}, modes.device(), [&] {
        const at::Tensor exact =
            waves(depth, 1, -(kept / 2), kept, depth).div_(transform.weighted ? depth : 1);
        return std::vector{
            at::view_as_real(exact).to(modes.scalar_type()).view({depth, 1, kept, 1, 2})};
      })[0];
  return mix(modes.unsqueeze(1), inverse ? table.transpose(0, 2) : table, false, inverse);
}

// Visits the parts of a half spectrum that are kept, and their places among the modes.
template <class Visit>
void for_each_corner(const Transform& transform, const at::Tensor& spectrum,
                     const at::Tensor& modes, Visit visit, int64_t axis = 0) {
  const int64_t kept = transform.kept[axis];
  if (axis + 1 == transform.rank()) return visit(spectrum.narrow(-1, 0, kept), modes);
  const int64_t negative = kept / 2;
  const auto corner = [&](int64_t in_spectrum, int64_t in_modes, int64_t count) {
    for_each_corner(transform, spectrum.narrow(1 + axis, in_spectrum, count),
                    modes.narrow(1 + axis, in_modes, count), visit, axis + 1);
  };
  corner(transform.sizes[axis] - negative, 0, negative);
  corner(0, negative, kept - negative);
}

// Writes the one from the other. Both are [count, ...].
void by_fft(const Transform& transform, bool inverse, const at::Tensor& samples,
            const at::Tensor& modes, const at::Tensor& addends = {}) {
  const bool scaled = transform.weighted;
  const fft::Request request{transform.rank(), inverse,
                             scaled == inverse ? fft::Norm::kBackward : fft::Norm::kForward,
                             transform.named ? std::optional(transform.operands) : std::nullopt};
  const fft::RealRows rows{transform.sizes.back(), scaled != inverse};
  in_chunks(transform, samples.size(0), samples[0].numel(), [&](Range range) {
    const at::Tensor own_samples = samples.narrow(0, range.first, range.count);
    const at::Tensor own_modes = at::view_as_complex(modes.narrow(0, range.first, range.count));
    if (!inverse) {
      return for_each_corner(transform, fft::real_transform(own_samples, request, rows), own_modes,
                             [](const at::Tensor& from, const at::Tensor& to) { to.copy_(from); });
    }
    at::DimVector sizes(own_samples.sizes());
    sizes.back() = rows.length / 2 + 1;
    const at::Tensor spectrum = own_modes.new_zeros(sizes);
    for_each_corner(transform, spectrum, own_modes,
                    [](const at::Tensor& to, const at::Tensor& from) { to.copy_(from); });
    const at::Tensor sums = fft::real_transform(spectrum, request, rows);
    if (addends.defined()) sums.movedim(0, -1).add_(addends.narrow(0, range.first, range.count));
    own_samples.copy_(sums);
  });
}

at::DimVector joined(at::IntArrayRef leading, at::IntArrayRef rest, bool parts = false) {
  at::DimVector sizes(leading);
  sizes.append(rest.begin(), rest.end());
  if (parts) sizes.push_back(2);
  return sizes;
}

// Its pairs are aligned.
at::Tensor pairs_of(const at::Tensor& modes) {
  const bool aligned =
      reinterpret_cast<uintptr_t>(modes.const_data_ptr()) % (2 * modes.element_size()) == 0;
  const bool even = std::ranges::all_of(modes.strides().slice(0, modes.dim() - 1),
                                        [](int64_t stride) { return stride % 2 == 0; });
  const bool dense = modes.stride(-1) == 1 && (modes.size(-2) == 1 || modes.stride(-2) == 2);
  return aligned && even && dense ? modes : modes.clone(at::MemoryFormat::Contiguous);
}

}  // namespace

Transform::Transform(at::IntArrayRef sizes, at::IntArrayRef kept, at::ScalarType dtype,
                     bool weighted, std::string_view precision, at::Device device)
    : sizes(sizes), kept(kept), dtype(dtype), weighted(weighted), device(device) {
  const Format own = format_of(dtype);
  const std::optional<Format> format = fft::checked_precision(precision);
  TORCH_CHECK_VALUE(rank() >= 1 && rank() <= 3 && kept.size() == sizes.size(),
                    "there must be modes for each of 1 to 3 axes, but got ", kept, " for ", sizes);
  for (int64_t axis = 0; axis < rank(); ++axis) {
    const int64_t most = axis + 1 == rank() ? sizes[axis] / 2 + 1 : sizes[axis];
    TORCH_CHECK_VALUE(sizes[axis] >= 1 && kept[axis] >= 1 && kept[axis] <= most,
                      "axes of the sizes ", sizes, " do not have the modes ", kept);
  }
  named = format.has_value();
  operands = format.value_or(is_16_bit(own) && has_kernels(*this, kFp16) && !by_fft()
                                 ? kFp16
                                 : format_of(modes_dtype(dtype)));
}

Truncation Transform::planes() const {
  if (rank() == 1) return {0, sizes[0], 1, kept[0]};
  return {sizes[rank() - 2], sizes.back(), kept[rank() - 2], kept.back()};
}

bool Transform::by_fft() const { return kept.back() > 128 || std::ranges::max(kept) > 256; }

at::Tensor analyse(const Transform& transform, const at::Tensor& samples) {
  const at::DimVector sizes = joined(samples.sizes().slice(0, 2), transform.kept, true);
  const at::ScalarType dtype = modes_dtype(transform.dtype);
  if (transform.by_fft()) {
    at::Tensor modes = samples.new_empty(sizes, dtype);
    by_fft(transform, false, samples.flatten(0, 1), modes.flatten(0, 1));
    return modes;
  }
  const Truncation own = transform.planes();
  const at::Tensor planes = samples.reshape({-1, std::max<int64_t>(own.height, 1), own.length});
  at::Tensor modes;
  if (!on_tensor_cores(transform, planes) ||
      !try_kernels([&] { modes = analyse_on_tensor_cores(transform, planes); })) {
    modes = planes.new_empty({planes.size(0), own.down_modes, own.across_modes, 2}, dtype);
    in_chunks(transform, planes.size(0), planes[0].numel(), [&](Range range) {
      modes.narrow(0, range.first, range.count)
          .copy_(analyse_by_products(for_products(transform),
                                     planes.narrow(0, range.first, range.count)));
    });
  }
  if (transform.rank() == 3)
    modes = along_depth(transform,
                        modes.view({-1, transform.sizes[0], own.down_modes * own.across_modes, 2}),
                        false);
  return modes.view(sizes);
}

at::Tensor synthesise(const Transform& transform, const at::Tensor& given, const at::Tensor& bias) {
  at::Tensor samples =
      given.new_empty(joined(given.sizes().slice(0, 2), transform.sizes), transform.dtype);
  at::Tensor modes = pairs_of(given.contiguous());
  if (transform.by_fft()) {
    by_fft(transform, true, samples.flatten(0, 1), modes.flatten(0, 1),
           bias.defined() ? bias.repeat(given.size(0)) : bias);
    return samples;
  }
  const Truncation own = transform.planes();
  at::Tensor addends = bias.defined() ? bias.contiguous() : bias;
  if (transform.rank() == 3) {
    modes = along_depth(
        transform, modes.view({-1, transform.kept[0], own.down_modes * own.across_modes, 2}), true);
    if (bias.defined())
      addends = bias.unsqueeze(1).expand({-1, transform.sizes[0]}).contiguous().view(-1);
  }
  modes = modes.view({-1, own.down_modes, own.across_modes, 2});
  const at::Tensor planes = samples.view({modes.size(0), -1, own.length});
  if (on_tensor_cores(transform, planes) &&
      try_kernels([&] { synthesise_on_tensor_cores(transform, modes, addends, planes); }))
    return samples;
  if (bias.defined()) addends = addends.repeat(given.size(0)).view({-1, 1, 1});
  in_chunks(transform, planes.size(0), planes[0].numel(), [&](Range range) {
    const auto part = [&](const at::Tensor& all) {
      return all.narrow(0, range.first, range.count);
    };
    at::Tensor result = part(planes);
    const at::Tensor sums = synthesise_by_products(for_products(transform), part(modes));
    bias.defined() ? at::add_out(result, sums, part(addends)) : result.copy_(sums);
  });
  return samples;
}

at::Tensor mix(const at::Tensor& given_first, const at::Tensor& given_second, bool conjugates_first,
               bool conjugates_second) {
  const at::Tensor first = pairs_of(given_first);
  const at::Tensor second = pairs_of(given_second);
  const int64_t modes = first.size(3);
  at::Tensor result = first.new_empty({first.size(0), first.size(1), second.size(2), modes, 2});
  const bool fits = std::max({result.numel() / modes, modes, first.size(2)}) < 1 << 28;
  if (first.scalar_type() == at::kFloat && gpu::describe(first.device()).has_tensor_cores() &&
      fits && try_kernels([&] {
        mix_by_kernel(first, second, conjugates_first, conjugates_second, result);
      }))
    return result;

  const auto factor = [](const at::Tensor& parts, bool conjugated) {
    return conjugated ? at::view_as_complex(parts).conj_physical() : at::view_as_complex(parts);
  };
  const at::Tensor a = factor(first, conjugates_first);
  const at::Tensor b = factor(second, conjugates_second);
  const at::Tensor sums = at::view_as_complex(result);
  if (b.size(3) < modes) {
    sums.copy_(exact_matmul(b.squeeze(3).permute({1, 2, 0}), a));
  } else if (a.size(2) == 1 || a.size(0) * b.size(2) == 1) {
    sums.copy_(a.unsqueeze(3).mul(b.transpose(0, 1)).sum(2));
  } else {
    sums.permute({1, 3, 0, 2})
        .copy_(exact_matmul(a.permute({1, 3, 0, 2}).contiguous(),
                            b.permute({1, 3, 0, 2}).contiguous()));
  }
  return result;
}

}  // namespace halfwave::modes
