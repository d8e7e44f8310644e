"""The GAP paper's seven measures of agreement between a popularity score and a target metric."""

import numpy as np
from numba import njit

MEASURES = ("spearman", "pearson", "mutual_information", "rank_overlap", "footrule", "kendall_tau", "kendall_distance")
MEASURE_SIGNS = np.array([1, 1, 1, 1, -1, 1, -1])  # -1 for the two distances, where lower is better.


class RankedTarget:
    """A target metric's values per artist, sorted once for reuse across many comparisons."""

    def __init__(self, values: np.ndarray) -> None:
        self.order = np.argsort(-values, kind="stable")
        self.codes, self.z_scores = self.encode_scores(values)

    def encode_scores(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rank codes (twice the average descending rank) and z-scores of `scores`, in the target's order."""
        scores = scores[self.order]
        return _compute_rank_codes(scores, np.argsort(-scores)), (scores - scores.mean()) / (scores.std() or 1)

    def compute_measures(self, scores: np.ndarray) -> np.ndarray:
        """Return method x measure values of `MEASURES` for method x artist `scores`."""
        codes, z_scores = (np.concatenate(arrays) for arrays in zip(*map(self.encode_scores, scores), strict=True))
        return self.measure_samples(codes, z_scores, np.arange(scores.size).reshape(scores.shape))

    def measure_samples(self, codes: np.ndarray, z_scores: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Return sample x measure values. Each row of `samples` has one index into the encoded scores per artist."""
        return _measure_samples(codes, z_scores, samples, self.codes, self.z_scores)


def compute_agreement(scores: np.ndarray, target: np.ndarray) -> dict[str, float]:
    """Return `MEASURES` by name, for two arrays with one value per artist.

    The correlations are NaN if either array is constant.
    """
    (values,) = RankedTarget(np.asarray(target, float)).compute_measures(np.asarray(scores, float)[None])
    return dict(zip(MEASURES, values.tolist(), strict=True))


def compute_zou_interval(r_1: float, r_2: float, r_12: float, sample_size: int) -> tuple[float, float]:
    """Return the 95% confidence interval of `r_1 - r_2`, by Zou's (2007) method for overlapping correlations.

    `r_1` and `r_2` are two variables' Pearson correlations with one target, and `r_12` is their correlation with each
    other.
    """
    r_1, r_2 = np.clip([r_1, r_2], -1 + 1e-12, 1 - 1e-12)
    margins = np.array([-1, 1]) * 1.959964 / np.sqrt(sample_size - 3)
    below_1, above_1 = np.abs(np.tanh(np.arctanh(r_1) + margins) - r_1)
    below_2, above_2 = np.abs(np.tanh(np.arctanh(r_2) + margins) - r_2)
    dependence = (r_12 - r_1 * r_2 / 2) * (1 - r_1**2 - r_2**2 - r_12**2) + r_12**3
    dependence = np.clip(dependence / ((1 - r_1**2) * (1 - r_2**2)), -1, 1)
    lower_margin = np.sqrt(max(below_1**2 + above_2**2 - 2 * dependence * below_1 * above_2, 0))
    upper_margin = np.sqrt(max(above_1**2 + below_2**2 - 2 * dependence * above_1 * below_2, 0))
    return r_1 - r_2 - lower_margin, r_1 - r_2 + upper_margin


# The kernels cast indices to unsigned types, which removes numba's test for a negative index.


@njit(cache=True, nogil=True)
def _compute_rank_codes(scores: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return twice the average rank of each of `scores`, where `order` lists their indices by rank."""
    codes, start = np.empty(len(scores), np.int64), 0
    for end in range(1, len(scores) + 1):
        if end == len(scores) or scores[order[end]] != scores[order[start]]:
            for position in range(start, end):
                codes[order[position]] = start + end + 1
            start = end
    return codes


@njit(cache=True, nogil=True)
def _find_tie_ranges(codes: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Return a row of (start, end) per element of `codes[sample]`: the zero-based ranks that its tie group spans."""
    smaller_counts, ranges = np.zeros(2 * len(sample) + 2, np.uint32), np.empty((len(sample), 2), np.uint32)
    for artist in range(len(sample)):
        smaller_counts[np.uint64(codes[np.uint64(sample[artist])] + 1)] += 1
    total = 0
    for code in range(len(smaller_counts)):
        total += smaller_counts[code]
        smaller_counts[code] = total
    for artist in range(len(sample)):
        code = codes[np.uint64(sample[artist])]
        ranges[artist, 0], ranges[artist, 1] = smaller_counts[np.uint64(code)], smaller_counts[np.uint64(code + 1)]
    return ranges


@njit(cache=True, nogil=True)
def _count_net_concordant_pairs(ranges: np.ndarray, target_ranges: np.ndarray) -> int:
    """Return Kendall's concordant minus discordant pairs, from tie ranges in the target's order."""
    artist_count = len(ranges)
    # Prefix counts of the score ranks of the artists whom the target ranks higher: per block of ranks, and within each
    # block. Their updates are branch-free vector additions, which are faster than a Fenwick tree's at a roster's size.
    shift = max(6, int(np.log2(artist_count + 1) / 2))
    block_size, block_count = 1 << shift, ((artist_count >> shift) + 32) // 32 * 32
    before_block, within_block = np.zeros(block_count, np.int32), np.zeros((block_count, block_size), np.int32)
    net_concordant, inserted = 0, 0
    for artist in range(artist_count):
        while inserted < target_ranges[artist, 0]:
            rank = ranges[inserted, 0]
            block, offset = np.uint32(rank >> shift), np.int32(rank & (block_size - 1))
            for index in range(block_count):
                before_block[index] += np.int32(index) > np.int32(block)
            for index in range(block_size):
                within_block[block, index] += np.int32(index) > offset
            inserted += 1
        for side in range(2):
            rank = ranges[artist, side]
            block = np.uint32(rank >> shift)
            net_concordant += before_block[block] + within_block[block, np.uint32(rank & (block_size - 1))]
        net_concordant -= inserted
    return net_concordant


@njit(cache=True, nogil=True, error_model="numpy")
def _measure_samples(
    codes: np.ndarray, values: np.ndarray, samples: np.ndarray, target_codes: np.ndarray, target: np.ndarray
) -> np.ndarray:
    """Compute `MEASURES` for each row of `samples`, with the target's terms computed once for all rows.

    Artists are in descending order of the target. `values` and `target` are z-scores. Below, x is the score's centred
    rank and y is the target's, both doubled so that they are integers.
    """
    artist_count, measures = len(target), np.empty((len(samples), len(MEASURES)))
    target_ranges = _find_tie_ranges(target_codes, np.arange(artist_count))
    bin_count = max(2, min(16, int(np.sqrt(artist_count / 5))))
    bins = np.empty(2 * artist_count, np.uint8)  # By the sum of a tie range's start and end.
    for rank_sum in range(len(bins)):
        bins[rank_sum] = rank_sum * bin_count // (2 * artist_count)
    target_entries, column_sums, yy, y_ties = np.zeros(artist_count, np.int32), np.zeros(bin_count), 0.0, 0.0
    for artist in range(artist_count):
        y_start, y_end = target_ranges[artist, 0], target_ranges[artist, 1]
        target_entries[y_start] += 1
        column_sums[bins[y_start + y_end]] += 1
        yy, y_ties = yy + (float(y_start + y_end) - artist_count) ** 2, y_ties + float(y_end - y_start) - 1
    for row in range(len(samples)):
        sample = samples[row]
        ranges, joint_counts = _find_tie_ranges(codes, sample), np.zeros((bin_count, bin_count), np.int32)
        # The artists who enter the score's top-k list at each k, and those who are then in both lists.
        score_entries, shared_entries = np.zeros(artist_count, np.int32), np.zeros(artist_count, np.int32)
        xy, xx, product, total, squares, x_ties, footrule = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, np.int64(0)
        for artist in range(artist_count):
            x_start, x_end, value = ranges[artist, 0], ranges[artist, 1], values[np.uint64(sample[artist])]
            y_start, y_end = target_ranges[artist, 0], target_ranges[artist, 1]
            x, y = np.int64(x_start + x_end) - artist_count, np.int64(y_start + y_end) - artist_count
            xy, xx, footrule = xy + x * y, xx + x * x, footrule + abs(x - y)
            product, total, squares = product + value * target[artist], total + value, squares + value * value
            joint_counts[bins[x_start + x_end], bins[y_start + y_end]] += 1
            score_entries[x_start] += 1
            shared_entries[max(x_start, y_start)] += 1
            x_ties += float(x_end - x_start) - 1
        pair_count = artist_count * (artist_count - 1.0)
        tau = 2 * _count_net_concordant_pairs(ranges, target_ranges)
        tau /= np.sqrt((pair_count - x_ties) * (pair_count - y_ties))
        measures[row, 0] = xy / np.sqrt(xx * yy)
        measures[row, 1] = product / np.sqrt((squares - total**2 / artist_count) * artist_count) if yy else np.nan
        measures[row, 2] = _compute_mutual_information(joint_counts, column_sums, artist_count)
        measures[row, 3] = _compute_rank_overlap(score_entries, target_entries, shared_entries)
        measures[row, 4], measures[row, 5], measures[row, 6] = footrule / artist_count**2, tau, (1 - tau) / 2
    return measures


@njit(cache=True, nogil=True, error_model="numpy")
def _compute_mutual_information(joint_counts: np.ndarray, column_sums: np.ndarray, total: int) -> float:
    information = 0.0
    for row in range(len(joint_counts)):
        row_sum = 0
        for count in joint_counts[row]:
            row_sum += count
        for column, count in enumerate(joint_counts[row]):
            if count:
                information += count / total * np.log(count * total / (row_sum * column_sums[column]))
    return information


@njit(cache=True, nogil=True, error_model="numpy")
def _compute_rank_overlap(score_entries: np.ndarray, target_entries: np.ndarray, shared_entries: np.ndarray) -> float:
    """Return the mean over k of the share that two top-k lists have in common, from the counts that enter at each k."""
    overlap, score_count, target_count, shared_count = 0.0, 0, 0, 0
    for k in range(len(score_entries)):
        score_count, target_count = score_count + score_entries[k], target_count + target_entries[k]
        shared_count += shared_entries[k]
        overlap += shared_count / max(score_count, target_count)
    return overlap / len(score_entries)
