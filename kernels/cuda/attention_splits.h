#pragma once

#include <cstdint>

#include "core/arithmetic.h"

/// How decode attention splits a row's keys. The kernel, its caller and the memory plan share this.
namespace ebb::detail {

/// The pages in each split of a row that attends to `pages` pages. Short splits let a few rows fill
/// the GPU, and long ones leave fewer partial results to merge, so the size grows as the square
/// root. It depends on nothing but the row, which keeps attention batch-invariant.
constexpr int attention_split_pages(int64_t pages) {
  int size = 4;
  while (size * size < pages) size += 4;
  return size;
}

/// No row of up to `pages` pages has more splits than this.
constexpr int max_attention_splits(int64_t pages) {
  const int64_t of_least_size = divide_up(pages, attention_split_pages(1));
  const int size = attention_split_pages(pages);
  return of_least_size < size ? static_cast<int>(of_least_size) : size;
}

/// The workspace of one row. For each head, a split leaves its output, its largest score and its
/// softmax denominator.
constexpr int64_t attention_workspace_floats(int64_t heads, int64_t head_size, int max_splits) {
  return heads * max_splits * (head_size + 2);
}

}  // namespace ebb::detail
