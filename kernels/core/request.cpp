// The names of engines and precisions.
#include <array>
#include <stdexcept>

#include "kernels/core/request.h"

namespace halfwave {
namespace {

constexpr std::array<std::string_view, 6> kEngineNames{"fused",  "vendor", "simulated",
                                                       "direct", "staged", "toeplitz"};

[[noreturn]] void refuse(std::string_view argument, std::string_view choices,
                         std::string_view value) {
  throw std::invalid_argument(std::string(argument) + " must be 'auto', " + std::string(choices) +
                              ", but got '" + std::string(value) + "'");
}

}  // namespace

std::string_view engine_name(Engine engine) { return kEngineNames[static_cast<size_t>(engine)]; }

Request parse_request(std::string_view precision, std::string_view algorithm) {
  Request request;
  request.widened = precision == kAutoForWidenedSequences;
  request.multiplies_padding = precision != kAutoForSignals;
  request.may_mask =
      precision != kAutoForSequences && !request.widened && request.multiplies_padding;
  if (precision != "auto" && request.may_mask) {
    request.precision = parse_format(precision);
    if (!request.precision) refuse("precision", kFormatNames, precision);
  }
  request.fft_only = algorithm == "fft";
  for (size_t i = 0; i < kEngineNames.size(); ++i) {
    if (algorithm == kEngineNames[i]) request.engine = static_cast<Engine>(i);
  }
  if (!request.engine && !request.fft_only && algorithm != "auto") {
    refuse("algorithm", "'fft', 'fused', 'staged', 'vendor', 'simulated', 'toeplitz' or 'direct'",
           algorithm);
  }
  return request;
}

}  // namespace halfwave
