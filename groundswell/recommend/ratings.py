"""Rating prediction: biased matrix factorisation, and the default model that adds bias and neighbourhood features."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from groundswell.errors import InsufficientDataError

_FACTOR_COUNT, _ALS_ITERATIONS = 10, 6
_MEMBER_SHRINKAGE, _SONG_SHRINKAGE = 3, 6  # Each bias is shrunk to 0 as if by this many mean ratings.
_FACTOR_PENALTIES = (3, 8, 17)  # For residuals with a standard deviation of 1.
_MAX_EXAMPLES = 200_000
_EMBEDDING_SIZE, _RIDGE_PENALTY = 32, 30


@dataclass(frozen=True)
class Factorisation:
    """Biased matrix factorisation, fitted by alternating least squares (ALS).

    A rating is mean + member bias + song bias + the dot product of the factors.
    """

    mean: float
    min_rating: float
    max_rating: float
    member_bias: np.ndarray
    song_bias: np.ndarray
    member_factors: np.ndarray
    song_factors: np.ndarray

    @classmethod
    def fit(
        cls,
        members: np.ndarray,
        songs: np.ndarray,
        ratings: np.ndarray,
        shape: tuple[int, int],
        seed: int = 0,
        penalty: float = _FACTOR_PENALTIES[-1],
    ) -> Self:
        mean = ratings.mean()
        rated = csr_array((np.ones(len(ratings)), (members, songs)), shape=shape)
        member_counts, song_counts = rated.sum(axis=1), rated.sum(axis=0)
        centred = ratings - mean
        member_bias = np.zeros(shape[0])
        for _ in range(10):
            residual_sums = np.bincount(songs, centred - member_bias[members], shape[1])
            song_bias = residual_sums / (song_counts + _SONG_SHRINKAGE)
            residual_sums = np.bincount(members, centred - song_bias[songs], shape[0])
            member_bias = residual_sums / (member_counts + _MEMBER_SHRINKAGE)
        residuals = centred - member_bias[members] - song_bias[songs]
        residual_std = residuals.std() or 1
        targets = csr_array((residuals / residual_std, (members, songs)), shape=shape)
        by_song = rated.T.tocsr(), targets.T.tocsr()
        song_factors = np.random.default_rng(seed).normal(scale=0.3, size=(shape[1], _FACTOR_COUNT))
        for _ in range(_ALS_ITERATIONS):
            member_factors = _solve_factors(rated, targets, song_factors, penalty)
            song_factors = _solve_factors(*by_song, member_factors, penalty)
        member_factors *= residual_std
        return cls(mean, ratings.min(), ratings.max(), member_bias, song_bias, member_factors, song_factors)

    def predict_interaction(self, members: np.ndarray, songs: np.ndarray) -> np.ndarray:
        """Return the dot product of member and song factors. The two index arrays broadcast."""
        return np.einsum("...f,...f->...", self.member_factors[members], self.song_factors[songs])

    def predict(self, members: np.ndarray, songs: np.ndarray) -> np.ndarray:
        baseline = self.mean + self.member_bias[members] + self.song_bias[songs]
        return np.clip(baseline + self.predict_interaction(members, songs), self.min_rating, self.max_rating)

    def predict_all(self, member: int) -> np.ndarray:
        """Return the member's predicted rating of every song."""
        baseline = self.mean + self.member_bias[member] + self.song_bias
        return np.clip(baseline + self.song_factors @ self.member_factors[member], self.min_rating, self.max_rating)


@dataclass
class RatingModel:
    """A ridge regression on member and song rating statistics and their products, plus a matrix factorisation term.

    Training features are leave-one-out, so that they are distributed like those of an unseen pair.
    """

    factors: Factorisation
    rating_std: float
    aggregates: tuple[RatingAggregates, ...]  # By member, then by song.
    weights: np.ndarray
    factor_weight: float

    @classmethod
    def fit(
        cls, members: np.ndarray, songs: np.ndarray, ratings: np.ndarray, shape: tuple[int, int], seed: int = 0
    ) -> Self:
        """Fit to the ratings of `shape` members and songs. The index -1 then stands for an unknown one."""
        shape = shape[0] + 1, shape[1] + 1
        factorisation, rating_std = Factorisation.fit(members, songs, ratings, shape, seed), ratings.std() or 1.0
        centred, is_max_rating = (ratings - factorisation.mean) / rating_std, ratings == factorisation.max_rating
        rated = csr_array((np.ones(len(ratings)), (members, songs)), shape=shape)
        member_embeddings, song_embeddings = _compute_embeddings(rated, seed)
        by_member = centred - factorisation.song_bias[songs] / rating_std
        by_song = centred - factorisation.member_bias[members] / rating_std
        aggregates = (
            RatingAggregates.from_ratings(
                members, songs, by_member, is_max_rating, song_embeddings, shape[0], _MEMBER_SHRINKAGE
            ),
            RatingAggregates.from_ratings(
                songs, members, by_song, is_max_rating, member_embeddings, shape[1], _SONG_SHRINKAGE
            ),
        )
        model = cls(factorisation, rating_std, aggregates, np.zeros(0), 0.0)
        model._fit_weights(members, songs, ratings, shape, seed)
        model.aggregates = tuple(replace(part, terms=np.zeros(0)) for part in aggregates)  # Only training reads them.
        return model

    def _fit_weights(
        self, members: np.ndarray, songs: np.ndarray, ratings: np.ndarray, shape: tuple[int, int], seed: int
    ) -> None:
        centred = (ratings - self.factors.mean) / self.rating_std
        examples = np.random.default_rng(seed).permutation(len(ratings))[:_MAX_EXAMPLES]
        features = self._build_features(members[examples], songs[examples], examples)
        ridge = _RIDGE_PENALTY * np.eye(features.shape[1])
        self.weights = np.linalg.solve(features.T @ features + ridge, features.T @ centred[examples])

        # The factors were fitted on all ratings, so refit them on a split to select their penalty and weight.
        validation = examples[: len(ratings) // 6]
        validation_residuals = self.rating_std * (centred[validation] - features[: len(validation)] @ self.weights)
        train = [np.delete(values, validation) for values in (members, songs, ratings)]
        trials = []
        for penalty in _FACTOR_PENALTIES:
            interaction = Factorisation.fit(train[0], train[1], train[2], shape, seed, penalty).predict_interaction(
                members[validation], songs[validation]
            )
            weight = np.clip(
                interaction @ validation_residuals / (interaction @ interaction + self.rating_std**2), 0, 1
            )
            trials.append((np.square(validation_residuals - weight * interaction).sum(), penalty, weight))
        _, penalty, self.factor_weight = min(trials)
        if penalty != _FACTOR_PENALTIES[-1]:
            self.factors = Factorisation.fit(members, songs, ratings, shape, seed, penalty)

    def predict(self, members: np.ndarray, songs: np.ndarray) -> np.ndarray:
        batch_starts = range(0, len(members), _MAX_EXAMPLES)
        batches = (
            self._build_features(members[start : start + _MAX_EXAMPLES], songs[start : start + _MAX_EXAMPLES])
            for start in batch_starts
        )
        factorisation = self.factors
        ratings = factorisation.mean + self.rating_std * np.concatenate(
            [np.zeros(0), *(rows @ self.weights for rows in batches)]
        )
        return np.clip(
            ratings + self.factor_weight * factorisation.predict_interaction(members, songs),
            factorisation.min_rating,
            factorisation.max_rating,
        )

    def _build_features(
        self, members: np.ndarray, songs: np.ndarray, leave_out: np.ndarray | None = None
    ) -> np.ndarray:
        """Return one row of features per pair. `leave_out` gives each pair's own rating index during training."""
        by_member = self.aggregates[0].compute_features(members, songs, leave_out)
        by_song = self.aggregates[1].compute_features(songs, members, leave_out)
        offsets = np.array([*by_member[:2], *by_song[:2]])
        statistics = np.array([np.ones(len(members)), by_member[0], by_song[0], *by_member[2:], *by_song[2:]])
        products = (offsets[:, None] * statistics).reshape(-1, len(songs))
        # Rows 1 and 2, the biases, are already in `products`: they are offsets times the constant row.
        linear_terms = np.delete(statistics, [1, 2], axis=0)
        return np.vstack([linear_terms, products]).T


def predict_ratings(ratings: pd.DataFrame, pairs: pd.DataFrame, *, seed: int = 0) -> np.ndarray:
    """Predict a rating for each row of `pairs` (member, song), from `ratings` (member, song, rating).

    An unknown member or song is treated as average. The last of a pair's duplicate ratings is used.
    """
    ratings = ratings.dropna(subset=["member", "song", "rating"]).drop_duplicates(["member", "song"], keep="last")
    if ratings.empty:
        raise InsufficientDataError("`ratings` has 0 rows with a member, song and rating; at least 1 is required.")
    (members, member_names), (songs, song_names) = (pd.factorize(ratings[c], sort=True) for c in ("member", "song"))
    model = RatingModel.fit(members, songs, ratings.rating.to_numpy(float), (len(member_names), len(song_names)), seed)
    return model.predict(member_names.get_indexer(pairs.member), song_names.get_indexer(pairs.song))


@dataclass(frozen=True)
class RatingAggregates:
    """Sums over each member's ratings, or over each song's, that support leave-one-out features."""

    # Per rating: 1, the residual, its square, and whether the rating is the maximum (centred).
    terms: np.ndarray
    sums: np.ndarray
    embeddings: np.ndarray  # Of songs in a member aggregate, and of members in a song aggregate.
    embedding_sums: np.ndarray
    residual_sums: np.ndarray  # Embeddings summed with residuals as weights.
    shrinkage: float

    @staticmethod
    def from_ratings(
        rows: np.ndarray,
        other_indices: np.ndarray,
        residuals: np.ndarray,
        is_max_rating: np.ndarray,
        embeddings: np.ndarray,
        size: int,
        shrinkage: float,
    ) -> RatingAggregates:
        terms = np.array([np.ones(len(rows)), residuals, residuals**2, is_max_rating - is_max_rating.mean()])
        sums = np.array([np.bincount(rows, term, size) for term in terms])
        unweighted, weighted = (
            csr_array((term, (rows, other_indices)), shape=(size, len(embeddings))) for term in terms[:2]
        )
        return RatingAggregates(terms, sums, embeddings, unweighted @ embeddings, weighted @ embeddings, shrinkage)

    def compute_features(
        self, rows: np.ndarray, other_indices: np.ndarray, leave_out: np.ndarray | None
    ) -> list[np.ndarray]:
        """Return six features per pair.

        They are the bias, similarity-weighted residual, log count, standard deviation, share of maximum ratings and
        mean similarity.
        """
        own_terms = np.zeros((4, 1)) if leave_out is None else self.terms[:, leave_out]
        count, residuals, squared_residuals, max_rating_counts = self.sums[:, rows] - own_terms
        bias = residuals / (count + self.shrinkage)
        embedding = self.embeddings[other_indices]
        self_similarity = np.einsum("rf,rf->r", embedding, embedding)
        similarity_sum = np.einsum("rf,rf->r", self.embedding_sums[rows], embedding) - own_terms[0] * self_similarity
        neighbour_residuals = (
            np.einsum("rf,rf->r", self.residual_sums[rows], embedding) - own_terms[1] * self_similarity
        )
        neighbour_offset = (neighbour_residuals - bias * similarity_sum) / (np.abs(similarity_sum) + 2)
        variance = (squared_residuals - 2 * bias * residuals + count * bias**2 + 1.5) / (count + 2)
        return [
            bias,
            neighbour_offset,
            np.log1p(count) / 3 - 1,
            np.sqrt(variance) - 1,
            max_rating_counts / (count + 2),
            similarity_sum / (count + 2),
        ]


def _solve_factors(rated: csr_array, targets: csr_array, fixed_factors: np.ndarray, penalty: float) -> np.ndarray:
    """One ALS half-step: solve each row's ridge regression on `fixed_factors`."""
    rows, columns = np.triu_indices(_FACTOR_COUNT)
    triangle_index = np.zeros((_FACTOR_COUNT, _FACTOR_COUNT), int)
    triangle_index[rows, columns] = triangle_index[columns, rows] = np.arange(len(rows))
    grams = (rated @ (fixed_factors[:, rows] * fixed_factors[:, columns]))[:, triangle_index] + penalty * np.eye(
        _FACTOR_COUNT
    )
    return np.linalg.solve(grams, (targets @ fixed_factors)[..., None])[..., 0]


def _compute_embeddings(rated: csr_array, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return unit-length member and song embeddings of the binary matrix `rated`, by subspace iteration."""
    member_scale, song_scale = ((rated.sum(axis=axis)[:, None] + 3) ** -0.5 for axis in (1, 0))
    songs = np.random.default_rng(seed).normal(size=(rated.shape[1], _EMBEDDING_SIZE))
    for _ in range(4):
        members = member_scale * (rated @ (song_scale * songs))
        songs = np.linalg.qr(song_scale * (rated.T @ (member_scale * members)))[0]
    members = member_scale * (rated @ (song_scale * songs))
    members, songs = (
        vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9) for vectors in (members, songs)
    )
    return members, songs
