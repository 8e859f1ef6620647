// The round_to operator.
#include <ATen/TensorIterator.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty_like.h>
#include <halfwave/functional.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "kernels/cpu/round.h"
#include "kernels/elementwise/launch.h"
#include "ops/src/fallback.h"
#include "ops/src/formats.h"
#include "ops/src/gpu.h"
#include "ops/src/operators.h"
#include "ops/src/rehearsal.h"

namespace halfwave {
namespace {

Format checked_format(std::string_view name) {
  const std::optional<Format> format = parse_format(name);
  TORCH_CHECK_VALUE(format, "format must be ", kFormatNames, ", but got '", name, "'");
  return format.value_or(Format{});
}

using OptionalDtype = std::optional<at::ScalarType>;

at::Tensor empty_result(const at::Tensor& tensor, at::ScalarType dtype) {
  return at::empty_like(tensor, dtype, at::MemoryFormat::Contiguous);
}

template <class Real>
at::Tensor round_on_host(const at::Tensor& values, Format format) {
  at::Tensor rounded = at::empty_like(values);
  auto pieces = at::TensorIteratorConfig().add_output(rounded).add_const_input(values).build();
  pieces.for_each([&](char** data, const int64_t* /*strides*/, int64_t count) {
    cpu::round_to(reinterpret_cast<const Real*>(data[1]), reinterpret_cast<Real*>(data[0]), count,
                  format);
  });
  return rounded;
}

template <class Real>
at::Tensor round_on_gpu(const at::Tensor& values, Format format, at::ScalarType dtype) {
  at::Tensor rounded = empty_result(values, dtype);
  const Format source = format_of(values);
  const Format result = format_of(rounded);
  const RoundingArguments<Real> arguments{values.const_data_ptr(), rounded.data_ptr(),
                                          values.numel(), format.rounding<Real>(),
                                          source.fits_in(format) || format == result};
  gpu::launch(round_call(source, result, values.numel()), &arguments, values.device());
  return rounded;
}

at::Tensor round_and_convert(const at::Tensor& tensor, Format format, at::ScalarType dtype) {
  const bool single = format_of(tensor).fits_in(kFp32) && format.fits_in(kFp32);
  if (tensor.numel() == 0) return empty_result(tensor, dtype);
  const at::ScalarType real = single ? at::kFloat : at::kDouble;
  if (gpu::serves(tensor.device())) {
    try {
      if (!single)
        return round_on_gpu<double>(tensor.to(real).contiguous(), format, real).to(dtype);
      // Older GPUs have no instruction that converts a pair.
      if (gpu::describe(tensor.device()).has_tensor_cores() && dtype != at::kDouble)
        return round_on_gpu<float>(tensor.contiguous(), format, dtype);
      return round_on_gpu<float>(tensor.to(real).contiguous(), format, real).to(dtype);
    } catch (const KernelError& error) {
      warn_of_fallback(error);
    }
  }
  // ATen's conversions are vectorised, and round once from fp32.
  const bool converts = (format == kFp16 || format == kBf16) && dtype == dtype_of(format);
  if (single && (converts || format_of(tensor).fits_in(format)))
    return empty_result(tensor, dtype).copy_(tensor);
  const at::Tensor values = tensor.to(at::kCPU, real).contiguous();
  return (single ? round_on_host<float> : round_on_host<double>)(values, format)
      .to(tensor.device(), dtype);
}

at::ScalarType checked_dtype(const at::Tensor& tensor, OptionalDtype dtype) {
  format_of(tensor);
  TORCH_CHECK_VALUE(!dtype || dtype == at::kDouble || dtype == at::kFloat || dtype == at::kHalf ||
                        dtype == at::kBFloat16,
                    "dtype must be float64, float32, float16 or bfloat16, but is ", *dtype);
  return dtype.value_or(tensor.scalar_type());
}

at::Tensor round_kernel(const at::Tensor& tensor, std::string_view format, OptionalDtype dtype) {
  return round_and_convert(tensor, checked_format(format), checked_dtype(tensor, dtype));
}

at::Tensor round_meta(const at::Tensor& tensor, std::string_view format, OptionalDtype dtype) {
  checked_format(format);
  return empty_result(tensor, checked_dtype(tensor, dtype));
}

at::Tensor dispatch(const at::Tensor& tensor, std::string_view format, OptionalDtype dtype) {
  return call_operator<round_kernel>("halfwave::round_to", tensor, format, dtype);
}

// Rounding's true derivative is zero almost everywhere, which would stop all learning. Autograd
// itself gives the gradient the input's dtype.
struct StraightThrough : torch::autograd::Function<StraightThrough> {
  static at::Tensor forward(torch::autograd::AutogradContext* /*context*/, const at::Tensor& tensor,
                            std::string_view format, OptionalDtype dtype) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return dispatch(tensor, format, dtype);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* /*context*/,
                                                 const torch::autograd::variable_list& gradients) {
    return {gradients[0], at::Tensor(), at::Tensor()};
  }
};

at::Tensor round_autograd(const at::Tensor& tensor, std::string_view format, OptionalDtype dtype) {
  return StraightThrough::apply(tensor, format, dtype);
}

}  // namespace

at::Tensor round_values(const at::Tensor& tensor, Format format) {
  return round_and_convert(tensor, format, tensor.scalar_type());
}

at::Tensor round_to(const at::Tensor& tensor, std::string_view format) {
  return dispatch(tensor, format, std::nullopt);
}

at::Tensor round_to(const at::Tensor& tensor, std::string_view format, at::ScalarType dtype) {
  return dispatch(tensor, format, dtype);
}

TORCH_LIBRARY_FRAGMENT(halfwave, library) {
  library.def("round_to(Tensor self, str format, ScalarType? dtype=None) -> Tensor",
              {at::Tag::pt2_compliant_tag});
  library.impl("round_to", c10::DispatchKey::CompositeExplicitAutograd, TORCH_FN(round_kernel));
  library.impl("round_to", c10::DispatchKey::Meta, &OnMeta<round_meta, round_kernel>::call);
  library.impl("round_to", c10::DispatchKey::Autograd, TORCH_FN(round_autograd));
}

}  // namespace halfwave
