#include "ops/src/modes/operators.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/csrc/autograd/custom_function.h>

#include "ops/src/engines/run.h"
#include "ops/src/modes/transform.h"
#include "ops/src/operators.h"
#include "ops/src/rehearsal.h"
#include "ops/src/tracking.h"

namespace halfwave::modes {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

c10::SymDimVector after_channels(const at::Tensor& tensor, c10::SymIntArrayRef rest) {
  TORCH_CHECK_VALUE(tensor.dim() > 2, "there must be a batch, channels and more axes");
  c10::SymDimVector sizes{tensor.sym_size(0), tensor.sym_size(1)};
  sizes.append(rest.begin(), rest.end());
  return sizes;
}

// A number of modes is never symbolic.
at::DimVector kept_of(const at::Tensor& modes) {
  at::DimVector kept;
  for (int64_t dim = 2; dim + 1 < modes.dim(); ++dim)
    kept.push_back(modes.sym_size(dim).guard_int(__FILE__, __LINE__));
  return kept;
}

at::Tensor analysis_meta(const at::Tensor& samples, at::IntArrayRef kept, bool /*weighted*/,
                         std::string_view /*precision*/) {
  c10::SymDimVector sizes = after_channels(samples, c10::fromIntArrayRefSlow(kept));
  sizes.push_back(2);
  return samples.new_empty_symint(sizes, modes_dtype(samples.scalar_type()));
}

at::Tensor analysis_kernel(const at::Tensor& samples, at::IntArrayRef kept, bool weighted,
                           std::string_view precision) {
  if (samples.dim() <= 2 || samples.size(0) * samples.size(1) == 0)
    return analysis_meta(samples, kept, weighted, precision);
  const EngineScope scope(samples.device());
  return analyse({samples.sizes().slice(2), kept, samples.scalar_type(), weighted, precision,
                  samples.device()},
                 samples);
}

at::Tensor synthesis_meta(const at::Tensor& modes, const OptionalTensor& /*bias*/,
                          c10::SymIntArrayRef sizes, at::ScalarType dtype, bool /*weighted*/,
                          std::string_view /*precision*/) {
  return modes.new_empty_symint(after_channels(modes, sizes), dtype);
}

at::Tensor synthesis_kernel(const at::Tensor& modes, const OptionalTensor& bias,
                            c10::SymIntArrayRef sizes, at::ScalarType dtype, bool weighted,
                            std::string_view precision) {
  if (modes.dim() <= 2 || modes.size(0) * modes.size(1) == 0)
    return synthesis_meta(modes, bias, sizes, dtype, weighted, precision);
  const at::Tensor addends = bias.value_or(at::Tensor());
  TORCH_CHECK_VALUE(modes.size(-1) == 2 && modes.scalar_type() == modes_dtype(dtype) &&
                        (!addends.defined() || (addends.options().type_equal(modes.options()) &&
                                                addends.sizes() == at::IntArrayRef(modes.size(1)))),
                    "the modes or the bias do not suit samples of ", dtype);
  const EngineScope scope(modes.device());
  return synthesise(
      {C10_AS_INTARRAYREF_SLOW(sizes), kept_of(modes), dtype, weighted, precision, modes.device()},
      modes, addends);
}

at::Tensor mix_meta(const at::Tensor& first, const at::Tensor& second, bool /*conjugates_first*/,
                    bool /*conjugates_second*/) {
  return first.new_empty_symint(
      {first.sym_size(0), first.sym_size(1), second.sym_size(2), first.sym_size(3), 2});
}

at::Tensor mix_kernel(const at::Tensor& first, const at::Tensor& second, bool conjugates_first,
                      bool conjugates_second) {
  TORCH_CHECK_VALUE(
      first.dim() == 5 && second.dim() == 5 && first.size(4) == 2 &&
          second.sizes() ==
              at::IntArrayRef({first.size(2), first.size(1), second.size(2), first.size(3), 2}) &&
          first.scalar_type() == modes_dtype(first.scalar_type()) &&
          second.scalar_type() == first.scalar_type() && second.device() == first.device(),
      "modes of the sizes ", first.sizes(), " and ", second.sizes(), " do not mix");
  const EngineScope scope(first.device());
  if (first.numel() == 0 || second.numel() == 0)
    return mix_meta(first, second, false, false).zero_();
  return mix(first, second, conjugates_first, conjugates_second);
}

// Each of the two transforms is the other's derivative, so neither saves a tensor.
struct Analysis : torch::autograd::Function<Analysis> {
  static constexpr bool is_traceable = true;

  static at::Tensor forward(AutogradContext* context, const at::Tensor& samples,
                            at::IntArrayRef kept, bool weighted, std::string_view precision) {
    auto& saved = context->saved_data;
    saved["sizes"] = samples.sym_sizes().slice(2);
    saved["dtype"] = samples.scalar_type();
    saved["weighted"] = weighted;
    saved["precision"] = precision;
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return dispatch_analysis(samples, kept, weighted, precision);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    auto& saved = context->saved_data;
    return {dispatch_synthesis(gradients[0], std::nullopt, saved["sizes"].toSymIntVector(),
                               saved["dtype"].toScalarType(), saved["weighted"].toBool(),
                               saved["precision"].toStringView()),
            {},
            {},
            {}};
  }
};

struct Synthesis : torch::autograd::Function<Synthesis> {
  static constexpr bool is_traceable = true;

  static at::Tensor forward(AutogradContext* context, const at::Tensor& modes,
                            const OptionalTensor& bias, c10::SymIntArrayRef sizes,
                            at::ScalarType dtype, bool weighted, std::string_view precision) {
    auto& saved = context->saved_data;
    saved["kept"] = at::IntArrayRef(kept_of(modes));
    saved["bias"] = bias.has_value();
    saved["weighted"] = weighted;
    saved["precision"] = precision;
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return dispatch_synthesis(modes, bias, sizes, dtype, weighted, precision);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    auto& saved = context->saved_data;
    const at::Tensor& given = gradients[0];
    variable_list results(6);
    if (context->needs_input_grad(0)) {
      results[0] = dispatch_analysis(given, saved["kept"].toIntVector(), saved["weighted"].toBool(),
                                     saved["precision"].toStringView());
    }
    if (saved["bias"].toBool() && context->needs_input_grad(1))
      results[1] = given.flatten(2).sum(at::IntArrayRef{0, 2}, /*keepdim=*/false,
                                        modes_dtype(given.scalar_type()));
    return results;
  }
};

struct Mix : torch::autograd::Function<Mix> {
  static constexpr bool is_traceable = true;

  static at::Tensor forward(AutogradContext* context, const at::Tensor& first,
                            const at::Tensor& second, bool conjugates_first,
                            bool conjugates_second) {
    context->save_for_backward({first, second});
    context->saved_data["first"] = conjugates_first;
    context->saved_data["second"] = conjugates_second;
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return dispatch_mix(first, second, conjugates_first, conjugates_second);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list factors = context->get_saved_variables();
    const bool first = context->saved_data["first"].toBool();
    const bool second = context->saved_data["second"].toBool();
    variable_list results(4);
    if (context->needs_input_grad(0))
      results[0] = dispatch_mix(gradients[0], factors[1].transpose(0, 2), first, first == second);
    if (context->needs_input_grad(1))
      results[1] = dispatch_mix(factors[0].transpose(0, 2), gradients[0], first == second, second);
    return results;
  }
};

bool needs_function(const at::Tensor& tensor) { return is_tracked(tensor); }
bool needs_function(const OptionalTensor& tensor) { return tensor && is_tracked(*tensor); }
bool needs_function(const auto& /*setting*/) { return false; }

template <class Function, auto Dispatch>
struct WithAutograd;

template <class Function, class... Arguments, at::Tensor (*Dispatch)(Arguments...)>
struct WithAutograd<Function, Dispatch> {
  static at::Tensor call(Arguments... arguments) {
    if ((needs_function(arguments) || ...)) return Function::apply(arguments...);
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return Dispatch(arguments...);
  }
};

template <auto Kernel, auto Meta, class Function, auto Dispatch>
void define(torch::Library& library, const std::string& name, const char* arguments) {
  library.def((name + arguments + " -> Tensor").c_str(), {at::Tag::pt2_compliant_tag});
  library.impl(name.c_str(), c10::DispatchKey::CompositeExplicitAutograd, Kernel);
  library.impl(name.c_str(), c10::DispatchKey::Meta, &OnMeta<Meta, Kernel>::call);
  library.impl(name.c_str(), c10::DispatchKey::Autograd, &WithAutograd<Function, Dispatch>::call);
}

}  // namespace

at::Tensor dispatch_analysis(const at::Tensor& samples, at::IntArrayRef kept, bool weighted,
                             std::string_view precision) {
  return call_operator<analysis_kernel>("halfwave::to_modes", samples, kept, weighted, precision);
}

at::Tensor dispatch_synthesis(const at::Tensor& modes, const OptionalTensor& bias,
                              c10::SymIntArrayRef sizes, at::ScalarType dtype, bool weighted,
                              std::string_view precision) {
  return call_operator<synthesis_kernel>("halfwave::from_modes", modes, bias, sizes, dtype,
                                         weighted, precision);
}

at::Tensor dispatch_mix(const at::Tensor& first, const at::Tensor& second, bool conjugates_first,
                        bool conjugates_second) {
  return call_operator<mix_kernel>("halfwave::mix_modes", first, second, conjugates_first,
                                   conjugates_second);
}

TORCH_LIBRARY_FRAGMENT(halfwave, library) {
  define<analysis_kernel, analysis_meta, Analysis, dispatch_analysis>(
      library, "to_modes", "(Tensor samples, int[] kept, bool weighted, str precision)");
  define<synthesis_kernel, synthesis_meta, Synthesis, dispatch_synthesis>(
      library, "from_modes",
      "(Tensor modes, Tensor? bias, SymInt[] sizes, ScalarType dtype, bool weighted, str "
      "precision)");
  define<mix_kernel, mix_meta, Mix, dispatch_mix>(
      library, "mix_modes",
      "(Tensor first, Tensor second, bool conjugates_first, bool conjugates_second)");
}

}  // namespace halfwave::modes
