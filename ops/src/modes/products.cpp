// The lowest modes of planes and lines by ATen's matrix products, in any format. The tables, and
// the places where operands are rounded, are those of kernels/modes.
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/polar.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>

#include <numbers>

#include "ops/src/engines/common/lasting.h"
#include "ops/src/engines/common/numerics.h"
#include "ops/src/formats.h"
#include "ops/src/modes/transform.h"

namespace halfwave::modes {
namespace {

class Products {
 public:
  explicit Products(const Transform& transform) : transform_(transform), own_(transform.planes()) {
    using Key = std::tuple<Truncation, Format, bool>;
    static auto& cache = *new TableCache<Key>();
    const std::vector<at::Tensor> tables =
        cache.get({own_, transform.operands, transform.weighted}, transform.device,
                  [&] { return make_tables(); });
    across_ = tables[0];
    down_ = tables[1];
  }

  [[nodiscard]] at::Tensor analyse(const at::Tensor& planes) const {
    at::Tensor rows = operands(planes.to(transform_.sums()));
    if (spare() > 0) rows = at::constant_pad_nd(rows, {0, spare()});
    rows = exact_matmul(rows.reshape({-1, own_.width()}), across_)
               .view({planes.size(0), own_.rows(), -1, 2});
    if (own_.height == 0)
      return at::view_as_real(at::view_as_complex(rows).mul_(down_).sum(1, true));
    return at::view_as_real(exact_matmul(down_.mT(), at::view_as_complex(operands(rows))));
  }

  [[nodiscard]] at::Tensor synthesise(const at::Tensor& modes) const {
    const at::Tensor own = modes.to(transform_.sums());
    const at::Tensor back = down_.conj_physical();
    const at::Tensor rows = own_.height == 0
                                ? at::view_as_complex(own).mul(back)
                                : exact_matmul(back, at::view_as_complex(operands(own)));
    const at::Tensor samples =
        exact_matmul(operands(at::view_as_real(rows)).reshape({-1, across_.size(1)}), across_.mT());
    const at::Tensor planes = samples.view({modes.size(0), std::max<int64_t>(own_.height, 1), -1});
    return planes.narrow(2, 0, own_.length);
  }

 private:
  // A line's last row may be short.
  [[nodiscard]] int64_t spare() const {
    return own_.height > 0 ? 0 : own_.rows() * own_.width() - own_.length;
  }

  [[nodiscard]] at::Tensor operands(const at::Tensor& values) const {
    if (!transform_.rounds()) return values;
    return round_under_scale(values.reshape({values.size(0), -1}), transform_.operands)
        .view(values.sizes());
  }

  // [position, mode and part], and [row, mode]: a plane's modes down it, or the phases of a line's
  // rows.
  [[nodiscard]] std::vector<at::Tensor> make_tables() const {
    const auto [height, length, down_modes, across_modes] = own_;
    const auto rounded = [&](const at::Tensor& table) {
      return round_values(at::view_as_real(table), transform_.operands);
    };
    const at::Tensor across = rounded(waves(own_.width(), 1, 0, across_modes, length));
    const at::Tensor down =
        height > 0 ? rounded(waves(height, 1, -(down_modes / 2), down_modes, height))
                   : at::view_as_real(waves(own_.rows(), own_.width(), 0, across_modes, length));
    if (transform_.weighted) {
      across.div_(length).slice(1, 1, (length + 1) / 2).mul_(2);
      down.div_(std::max<int64_t>(height, 1));
    }
    return {across.flatten(1).to(transform_.sums()),
            at::view_as_complex(down.to(transform_.sums()))};
  }

  const Transform& transform_;
  Truncation own_;
  at::Tensor across_;
  at::Tensor down_;
};

}  // namespace

at::Tensor waves(int64_t positions, int64_t step, int64_t first_frequency, int64_t frequencies,
                 int64_t period) {
  const at::Tensor angles = at::arange(positions, at::kLong)
                                .mul_(step)
                                .outer(at::arange(frequencies, at::kLong).add_(first_frequency))
                                .remainder_(period)
                                .to(at::kDouble)
                                .mul_(-2 * std::numbers::pi / static_cast<double>(period));
  return at::polar(at::ones_like(angles), angles);
}

at::Tensor analyse_by_products(const Transform& transform, const at::Tensor& planes) {
  return Products(transform).analyse(planes);
}

at::Tensor synthesise_by_products(const Transform& transform, const at::Tensor& modes) {
  return Products(transform).synthesise(modes);
}

}  // namespace halfwave::modes
