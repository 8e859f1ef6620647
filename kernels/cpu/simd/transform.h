// The real transform of a bundle of windows, either way.
//
// Rows are transformed as they are read, and only those that hold samples. The first axis comes
// last, a strip of frequencies at a time, so that a product can follow while the strip is in L1.
#pragma once

#include "kernels/cpu/simd/fft.h"
#include "kernels/cpu/simd/mover.h"

namespace halfwave::cpu::HALFWAVE_SET {

class Transform {
 public:
  Transform(const TileMap& map, Arena& arena)
      : map_(map), tile_(map.tile), mover_(map, arena), plane_(arena.take(tile_.plane)) {}

  [[nodiscard]] bool saw_extremes() const { return mover_.saw_extremes(); }

  // The frequencies in the strip that starts at `first`.
  [[nodiscard]] int64_t strip_size(int64_t first) const {
    return std::min(tile_.strip, tile_.spectrum - first);
  }

  void read(const Bundle& bundle, Complex* partial) {
    if (map_.along_lanes) {
      mover_.read_line(bundle, partial);
      transform_along_lanes<false>(*map_.tables[2], partial);
    } else {
      move_planes<false>(bundle, partial);
    }
    mover_.finish_reading(bundle, map_.along_lanes);
  }

  // `squares` are the sums of its spectra's, if its norms are noted.
  void write(const Bundle& bundle, Complex* partial, Vector squares) {
    if (bundle.operand.norms.norms != nullptr)
      mover_.note_products(bundle, squares, map_.along_lanes);
    if (!map_.along_lanes) return move_planes<true>(bundle, partial);
    transform_along_lanes<true>(*map_.tables[2], partial);
    mover_.write_line(bundle, partial);
  }

  // Returns the strip, which is in `room` unless the partial transform holds it already.
  Complex* fft_strip(Role role, Complex* partial, int64_t first, Complex* room) const {
    if (tile_.rank == 1) return partial + first;
    move_strip<false>(role, partial, first, room);
    return room;
  }

  // Spoils the strip.
  void ifft_strip(Role role, Complex* strip, int64_t first, Complex* partial) const {
    if (tile_.rank > 1) return move_strip<true>(role, partial, first, strip);
    if (strip == partial + first) return;
    for (int64_t i = 0; i < strip_size(first); ++i) store(partial + first + i, strip[i]);
  }

  // For these two, `partial` is only room to work in.
  void fft(const Bundle& bundle, Complex* partial, Complex* spectrum) {
    if (tile_.rank == 1) return read(bundle, spectrum);
    read(bundle, partial);
    for (int64_t first = 0; first < tile_.spectrum; first += tile_.strip) {
      move_strip<false>(bundle.operand.role, partial, first, spectrum + first);
    }
  }

  void ifft(const Bundle& bundle, Complex* partial, Complex* spectrum) {
    const Vector squares =
        add_squares(Vector{}, spectrum, bundle.operand.norms.norms != nullptr ? tile_.spectrum : 0);
    if (tile_.rank == 1) return write(bundle, spectrum, squares);
    for (int64_t first = 0; first < tile_.spectrum; first += tile_.strip) {
      move_strip<true>(bundle.operand.role, partial, first, spectrum + first);
    }
    write(bundle, partial, squares);
  }

 private:
  template <bool Inverse>
  void move_strip(Role role, Complex* partial, int64_t first, Complex* strip) const {
    const int axis = kMaxRank - tile_.rank;
    const auto length = static_cast<uint32_t>(tile_.lengths[axis]);
    const Columns columns{partial + static_cast<uint32_t>(first) / length,
                          map_.windows(role, false).axes[axis].offsets.data()};
    const Lines lines{strip, static_cast<uint32_t>(strip_size(first)) / length, length};
    transform_columns<Inverse>(*map_.tables[axis], columns, lines);
  }

  template <bool Inverse>
  void move_planes(const Bundle& bundle, Complex* partial) {
    if (tile_.rank < 3) return move_rows<Inverse>(bundle, 0, partial);
    const int64_t length = tile_.lengths[1];
    const int64_t at_once = std::max<int64_t>(tile_.strip / length, 1);
    for (int64_t depth = 0; depth < bundle.windows.axes[0].window.count; ++depth) {
      if (!Inverse) move_rows<false>(bundle, depth, plane_);
      for (int64_t i = 0; i < tile_.lengths[2]; i += at_once) {
        transform_columns<Inverse>(*map_.tables[1],
                                   {plane_ + i, bundle.windows.axes[1].offsets.data()},
                                   {partial + depth * tile_.plane_pitch + i * length,
                                    std::min(at_once, tile_.lengths[2] - i), length});
      }
      if (Inverse) move_rows<true>(bundle, depth, plane_);
    }
  }

  template <bool Inverse>
  void move_rows(const Bundle& bundle, int64_t depth, Complex* plane) {
    const int64_t rows = bundle.windows.axes[1].window.count;
    for (int64_t row = 0; row < rows; row += bundle.windows.row_block_rows) {
      const RowBlock row_block{depth, row, std::min(bundle.windows.row_block_rows, rows - row)};
      const Lines lines{plane + row * tile_.row_pitch, row_block.rows, tile_.row_pitch};
      if (!Inverse) mover_.read(bundle, row_block, lines.data);
      run_stages<Inverse>(*map_.tables[2], lines);
      if (Inverse) mover_.write(bundle, row_block, lines.data);
    }
  }

  const TileMap& map_;
  const CpuTile& tile_;
  Mover mover_;
  Complex* plane_;
};

}  // namespace halfwave::cpu::HALFWAVE_SET
