// The round_to operator.
#include <ATen/TensorIterator.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty_like.h>
#include <halfwave/functional.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "kernels/cpu/round.h"
#include "ops/src/formats.h"
#include "ops/src/gpu.h"

namespace halfwave {
namespace {

Format checked_format(std::string_view name) {
  const std::optional<Format> format = parse_format(name);
  TORCH_CHECK_VALUE(format, "format must be ", kFormatNames, ", but got '", name, "'");
  return format.value_or(Format{});
}

template <class Real>
void round_on_host(const at::Tensor& values, const at::Tensor& rounded, Format format) {
  auto pieces = at::TensorIteratorConfig().add_output(rounded).add_const_input(values).build();
  pieces.for_each([&](char** data, const int64_t* /*strides*/, int64_t count) {
    cpu::round_to(reinterpret_cast<const Real*>(data[1]), reinterpret_cast<Real*>(data[0]), count,
                  format);
  });
}

at::Tensor round_kernel(const at::Tensor& tensor, std::string_view format) {
  return round_values(tensor, checked_format(format));
}

at::Tensor round_meta(const at::Tensor& tensor, std::string_view format) {
  checked_format(format);
  format_of(tensor);
  return at::empty_like(tensor, {}, at::MemoryFormat::Contiguous);
}

// Rounding's true derivative is zero almost everywhere, which would stop all learning.
struct StraightThrough : torch::autograd::Function<StraightThrough> {
  static at::Tensor forward(torch::autograd::AutogradContext* /*context*/, const at::Tensor& tensor,
                            std::string_view format) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return round_to(tensor, format);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* /*context*/,
                                                 const torch::autograd::variable_list& gradients) {
    return {gradients[0], at::Tensor()};
  }
};

at::Tensor round_autograd(const at::Tensor& tensor, std::string_view format) {
  return StraightThrough::apply(tensor, format);
}

}  // namespace

at::Tensor round_values(const at::Tensor& tensor, Format format) {
  const bool single = format_of(tensor).fits_in(kFp32) && format.fits_in(kFp32);
  const at::Tensor values = tensor.to(single ? at::kFloat : at::kDouble).contiguous();
  if (values.numel() == 0) return at::empty_like(tensor, {}, at::MemoryFormat::Contiguous);
  if (gpu::serves(values.device())) return gpu::round_to(values, format).to(tensor.scalar_type());

  const at::Tensor on_host = values.cpu();
  const at::Tensor rounded = at::empty_like(on_host);
  (single ? round_on_host<float> : round_on_host<double>)(on_host, rounded, format);
  return rounded.to(tensor.options());
}

at::Tensor round_to(const at::Tensor& tensor, std::string_view format) {
  static const auto handle = c10::Dispatcher::singleton()
                                 .findSchemaOrThrow("halfwave::round_to", "")
                                 .typed<decltype(round_kernel)>();
  return handle.call(tensor, format);
}

TORCH_LIBRARY_FRAGMENT(halfwave, library) {
  library.def("round_to(Tensor self, str format) -> Tensor", {at::Tag::pt2_compliant_tag});
  library.impl("round_to", c10::DispatchKey::CompositeExplicitAutograd, TORCH_FN(round_kernel));
  library.impl("round_to", c10::DispatchKey::Meta, TORCH_FN(round_meta));
  library.impl("round_to", c10::DispatchKey::Autograd, TORCH_FN(round_autograd));
}

}  // namespace halfwave
