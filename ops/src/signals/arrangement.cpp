#include "ops/src/signals/arrangement.h"

#include <ATen/ops/linalg_vector_norm.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/WrapDimMinimal.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/core/problem.h"

namespace halfwave::signals {
namespace {

Crop parse_mode(std::string_view mode) {
  if (mode == "full") return Crop::kFull;
  if (mode == "valid") return Crop::kValid;
  TORCH_CHECK_VALUE(mode == "same", "mode must be 'full', 'same' or 'valid', but got '", mode, "'");
  return Crop::kLikeSignal;
}

// With the parts that torch's promotion gives the two. Integers get the default dtype.
at::Tensor promoted(const at::Tensor& tensor, const at::Tensor& other) {
  at::ScalarType part =
      c10::toRealValueType(c10::promoteTypes(tensor.scalar_type(), other.scalar_type()));
  if (c10::isIntegralType(part, /*includeBool=*/true))
    part = c10::get_default_dtype_as_scalartype();
  TORCH_CHECK_NOT_IMPLEMENTED(
      part == at::kDouble || part == at::kFloat || part == at::kHalf || part == at::kBFloat16,
      "the operands must be real or complex numbers of 16 bits or more, but are ", part);
  return tensor.to(tensor.is_complex() ? c10::toComplexType(part) : part);
}

at::Tensor with_rank(at::Tensor tensor, int64_t rank) {
  while (tensor.dim() < std::max<int64_t>(rank, 1)) tensor = tensor.unsqueeze(0);
  return tensor;
}

c10::SymInt count_of(const at::Tensor& tensor, at::IntArrayRef dims) {
  c10::SymInt count = 1;
  for (const int64_t dim : dims) count *= tensor.sym_size(dim);
  return count;
}

}  // namespace

Bank make_bank(const at::Tensor& signal, const at::Tensor& filters, std::string_view mode,
               bool power, std::string_view precision) {
  TORCH_CHECK_VALUE(signal.dim() >= 1 && signal.sym_size(-1) > 0,
                    "signal must be [..., length] with at least one sample, but has the sizes ",
                    signal.sym_sizes());
  TORCH_CHECK_VALUE(filters.dim() == 2 && filters.sym_size(1) > 0,
                    "filters must be [count, taps] with at least one tap, but has the sizes ",
                    filters.sym_sizes());
  return {promoted(signal, filters).unsqueeze(0).flatten(0, -2).unsqueeze(1),
          promoted(filters, signal).unsqueeze(0), parse_mode(mode), power, precision};
}

Arrangement::Arrangement(const at::Tensor& x, const at::Tensor& y, std::string_view mode,
                         at::OptionalIntArrayRef dims, std::string_view precision)
    : x_rank_(x.dim()),
      y_rank_(y.dim()),
      rank_(std::max(x_rank_, y_rank_)),
      x_(with_rank(promoted(x, y), rank_)),
      y_(with_rank(promoted(y, x), rank_)) {
  Crop crop = parse_mode(mode);
  choose_axes(dims);
  check_sizes(crop);
  for (const int64_t dim : named_) {
    if (crop == Crop::kLikeSignal && !is_convolved(dim) && x_.sym_size(dim) == 1)
      y_ = y_.narrow_symint(dim, (y_.sym_size(dim) - 1) / 2, 1);
  }

  swapped_ = count_of(y_, convolved_) > count_of(x_, convolved_);
  if (swapped_ && crop == Crop::kLikeSignal) crop = Crop::kLikeFilters;
  given_dtypes_ = {(swapped_ ? y : x).scalar_type(), (swapped_ ? x : y).scalar_type()};
  const at::Tensor& signal = swapped_ ? y_ : x_;
  const at::Tensor& filters = swapped_ ? x_ : y_;
  std::vector<int64_t> items, groups, counted;
  for (int64_t dim = 0; dim < x_.dim(); ++dim) {
    if (is_convolved(dim)) continue;
    (filters.sym_size(dim) == 1  ? items
     : signal.sym_size(dim) == 1 ? counted
                                 : groups)
        .push_back(dim);
  }
  for (const auto& some : {items, groups, counted, convolved_})
    order_.insert(order_.end(), some.begin(), some.end());

  const auto sorted = [&](const at::Tensor& tensor, at::IntArrayRef outer, at::IntArrayRef inner) {
    c10::SymDimVector sizes{count_of(tensor, outer), count_of(tensor, inner)};
    for (const int64_t dim : convolved_) sizes.push_back(tensor.sym_size(dim));
    return tensor.permute(order_).reshape_symint(sizes);
  };
  bank_ = {sorted(signal, items, groups), sorted(filters, groups, counted), crop, false, precision};
}

// Convolving with one sample is broadcasting, as in SciPy. But a bank needs one axis.
void Arrangement::choose_axes(at::OptionalIntArrayRef dims) {
  named_.resize(dims ? dims->size() : x_.dim());
  std::iota(named_.begin(), named_.end(), 0);
  if (dims) {
    TORCH_CHECK_VALUE(!dims->empty(), "dims must name an axis, or be None for all of them");
    for (int64_t& dim : named_) dim = c10::maybe_wrap_dim((*dims)[dim], rank_);
    std::ranges::sort(named_);
    TORCH_CHECK_VALUE(std::ranges::adjacent_find(named_) == named_.end(),
                      "dims names an axis twice: ", *dims);
  }
  int64_t longest = named_.back();
  for (const int64_t dim : named_) {
    if (x_.sym_size(dim) != 1 && y_.sym_size(dim) != 1) convolved_.push_back(dim);
  }
  if (!convolved_.empty()) return;
  for (const int64_t dim : named_) {
    if (count_of(x_, dim) * count_of(y_, dim) > count_of(x_, longest) * count_of(y_, longest))
      longest = dim;
  }
  convolved_.push_back(longest);
}

void Arrangement::check_sizes(Crop crop) const {
  const auto check = [&](bool holds, const char* rule) {
    TORCH_CHECK_VALUE(holds, rule, ", but the sizes are ", x_.sym_sizes(), " and ", y_.sym_sizes(),
                      ", with dims ", at::IntArrayRef(named_));
  };
  check(convolved_.size() <= kMaxRank, "at most three axes can be convolved");
  for (int64_t dim = 0; dim < x_.dim(); ++dim) {
    const c10::SymInt x = x_.sym_size(dim);
    const c10::SymInt y = y_.sym_size(dim);
    is_named(dim) ? check(x > 0 && y > 0, "an axis in dims cannot be empty")
                  : check(x == 1 || y == 1 || x == y, "the axes outside dims must broadcast");
  }
  const auto covers = [&](const at::Tensor& a, const at::Tensor& b) {
    return std::ranges::all_of(convolved_,
                               [&](int64_t i) { return a.sym_size(i) >= b.sym_size(i); });
  };
  check(
      crop != Crop::kValid || covers(x_, y_) || covers(y_, x_),
      "for mode='valid', one operand must be at least as large as the other on every axis in dims");
}

bool Arrangement::is_named(int64_t dim) const { return std::ranges::binary_search(named_, dim); }

bool Arrangement::is_convolved(int64_t dim) const {
  return std::ranges::binary_search(convolved_, dim);
}

c10::SymDimVector Arrangement::result_sizes() const {
  c10::SymDimVector sizes;
  for (int64_t dim = 0, axis = 0; dim < rank_; ++dim) {
    sizes.push_back(is_convolved(dim) ? bank_.outputs(axis++)
                                      : (x_.sym_size(dim) == 1 ? y_ : x_).sym_size(dim));
  }
  return sizes;
}

at::Tensor Arrangement::arranged_result(const at::Tensor& result) const {
  return with_rank(result, rank_).permute(order_).reshape_symint(bank_.result_sizes());
}

// `tensor` holds the values of one with these sizes, in the bank's order of axes.
at::Tensor Arrangement::unsorted(const at::Tensor& tensor, c10::SymIntArrayRef sizes) const {
  if (rank_ == 0) return tensor.view(at::IntArrayRef());
  c10::SymDimVector sorted;
  std::vector<int64_t> places(rank_);
  for (const int64_t dim : order_) {
    places[dim] = std::ssize(sorted);
    sorted.push_back(sizes[dim]);
  }
  return tensor.reshape_symint(sorted).permute(places);
}

at::Tensor Arrangement::restored_result(const at::Tensor& result) const {
  return unsorted(result, result_sizes()).contiguous();
}

// From norms over the convolved axes of a tensor, to norms over those of its last `rank` axes that
// the caller named.
at::Tensor Arrangement::reduced(const at::Tensor& norms, c10::SymIntArrayRef sizes,
                                int64_t rank) const {
  c10::SymDimVector outer;
  c10::SymDimVector kept;
  for (int64_t dim = 0; dim < rank_; ++dim) {
    outer.push_back(is_convolved(dim) ? 1 : sizes[dim]);
    if (!is_named(dim) && dim >= rank_ - rank) kept.push_back(sizes[dim]);
  }
  return at::linalg_vector_norm(unsorted(norms, outer), 2, named_).reshape_symint(kept);
}

ErrorNorms Arrangement::restored(const ErrorNorms& norms) const {
  const at::Tensor output = reduced(norms.output, result_sizes(), rank_);
  if (!norms.grad_input.defined()) return {output, {}, {}};
  return {output, reduced(swapped_ ? norms.grad_weight : norms.grad_input, x_.sym_sizes(), x_rank_),
          reduced(swapped_ ? norms.grad_input : norms.grad_weight, y_.sym_sizes(), y_rank_)};
}

}  // namespace halfwave::signals
