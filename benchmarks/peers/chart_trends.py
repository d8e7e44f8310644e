"""`python chart_trends.py CHARTS DIRECTORY`: the trends backtest in plain pandas and scikit-learn.

It has the same features, samples, models, training calendar and outputs, and omits reasons, records and scouting.
"""

import sys
import warnings
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler


class Charts:
    def __init__(self, rows: pd.DataFrame) -> None:
        rows = rows.dropna(subset="artist").assign(week=pd.to_datetime(rows.week))
        rows["t"] = (rows.week - rows.week.min()).dt.days // 7
        rows["song"] = rows.groupby(["artist", "track"], dropna=False).ngroup()
        rows = rows.sort_values("rank").drop_duplicates(["t", "place", "song"])
        by_chart = rows.groupby(["t", "place"])
        lengths = by_chart["rank"].transform("size").groupby(rows.t).transform("max")
        rows["strength"] = np.log((lengths / rows["rank"]).clip(lower=1)) + 0.5
        rows["volume"] = rows["count"] / by_chart["count"].transform("mean")
        self.rows, self.weeks = rows, dict(list(rows.groupby("t")))
        self.places = pd.Index(sorted(rows.place.unique()), name="place")
        self.lengths = by_chart.size().unstack(fill_value=0).reindex(range(rows.t.max() + 1), fill_value=0)
        self.songs = rows.groupby("song")[["artist", "track"]].first()
        self.entries = rows.groupby(["song", "artist", "place"], as_index=False).t.min()
        self.top_tens = rows[rows["rank"] <= 10].groupby(["song", "artist", "place"], as_index=False).t.min()
        self.first, self.first_top_ten = (
            events.pivot(index="song", columns="place", values="t")
            .reindex(index=self.songs.index, columns=self.places)
            .fillna(np.inf)
            for events in (self.entries, self.top_tens)
        )
        self.pivot_week, self.count_pairs = lru_cache(200)(self._pivot_week), lru_cache(30)(self._count_pairs)

    def _pivot_week(self, t: int, name: str) -> pd.DataFrame:
        rows = self.weeks[max(week for week in self.weeks if week <= max(t, 0))]
        return rows.pivot(index="song", columns="place", values=name).reindex(columns=self.places).fillna(0)

    def get_lagged(self, t: int, name: str, lag: int) -> pd.DataFrame:
        return self.pivot_week(t - lag, name).reindex(self.pivot_week(t, "strength").index, fill_value=0)

    def _count_pairs(self, t: int) -> list[pd.DataFrame]:
        strength = self.pivot_week(t - 1, "strength")
        first, is_observed = self.first.loc[strength.index], (self.lengths.loc[t - 1 : t] > 0).all()
        entered, exposed = ((first == t) & is_observed).astype(float), ((first >= t) & is_observed).astype(float)
        return [strength.T @ strength, strength.T @ entered, strength.T @ exposed, entered.sum()]

    def relate_places(self, t: int) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, pd.Series]:
        weeks = range(max(t - 26, 0) + 1, max(t, 1) + 1)
        shared, entered, exposed, adoptions = map(sum, zip(*map(self.count_pairs, weeks), strict=True))
        strength, off_diagonal = self.pivot_week(t, "strength"), 1 - np.eye(len(self.places))
        shared = shared + strength.T @ strength
        norms = np.sqrt(np.diag(shared).clip(1e-6))
        similarity = shared / np.outer(norms, norms)
        precision = np.linalg.inv(similarity + 0.1 * np.eye(len(norms)))
        regression = pd.DataFrame(-precision / precision.diagonal(), self.places, self.places)
        rate = (entered + 100 * (entered.sum() + 0.1) / (exposed.sum() + 100)) / (exposed + 100)
        return similarity * off_diagonal, rate * off_diagonal, regression * off_diagonal, adoptions / len(weeks)

    def count_artist_events(self, events: pd.DataFrame, t: int, half_life: int) -> pd.DataFrame:
        index, past = self.pivot_week(t, "strength").index, events[events.t <= t]
        counts = (0.5 ** ((t - past.t) / half_life)).groupby([past.artist, past.place]).sum().unstack(fill_value=0)
        return counts.reindex(index=self.songs.artist[index], columns=self.places, fill_value=0).set_axis(index)


def normalize(weights: pd.DataFrame) -> pd.DataFrame:
    return weights / weights.sum().clip(lower=1e-30)


def compute_song_features(charts: Charts, t: int) -> pd.DataFrame:
    strengths = {lag: charts.get_lagged(t, "strength", lag) for lag in (0, 1, 2, 4, 49, 52)}
    counts = {lag: (strengths[lag] > 0).sum(axis=1) for lag in (0, 1, 2)}
    totals = {lag: np.log1p(strength.sum(axis=1)) for lag, strength in strengths.items()}
    volumes = [np.log(charts.get_lagged(t, "volume", lag).sum(axis=1) + 0.1) for lag in (0, 1)]
    first, artists = charts.first.loc[strengths[0].index], charts.songs.artist[strengths[0].index]
    age, total = t - first.min(axis=1), strengths[0].sum(axis=1)
    columns = [
        np.log(counts[0]),
        *(np.log1p(counts[0]) - np.log1p(counts[lag]) for lag in (1, 2)),
        np.log((first <= t).sum(axis=1) / counts[0]),
        np.log1p((first == t).sum(axis=1)),
        np.log1p(((first < t) & (first >= t - 3)).sum(axis=1)),
        totals[0],
        *(totals[0] - totals[lag] for lag in (1, 2, 4)),
        strengths[0].max(axis=1),
        volumes[0],
        (volumes[0] - volumes[1]).where(counts[1] > 0, 0),
        np.log1p(age.clip(upper=52)),
        age == 0,
        age == 1,
        (totals[49] - totals[52]) * (t >= 49),
        np.log1p((age <= 1).groupby(artists).transform("sum")),
        total / total.groupby(artists).transform("sum"),
    ]
    return pd.concat(columns, axis=1, ignore_index=True).add_prefix("song_")


def list_candidates(
    is_candidate: pd.DataFrame, grids: list[pd.DataFrame], by_song: pd.DataFrame, by_place: list[pd.Series]
) -> pd.DataFrame:
    mask = is_candidate.stack()
    frame = pd.DataFrame({f"pair_{i}": grid.to_numpy().ravel() for i, grid in enumerate(grids)}, mask.index)[mask]
    places = pd.concat(by_place, axis=1, ignore_index=True).add_prefix("place_")
    return frame.join(by_song, on="song").join(places, on="place").astype("float32")


def compute_entry_features(charts: Charts, t: int) -> tuple[pd.DataFrame, pd.Series]:
    similarity, rate, regression, adoptions = charts.relate_places(t)
    strengths = [charts.get_lagged(t, "strength", lag) for lag in range(3)]
    strength, wide, near = strengths[0], normalize(similarity**2), normalize(similarity**8)
    first, present, lengths = charts.first.loc[strength.index], (strength > 0).astype(float), charts.lengths.loc[t]
    recent, entries = (charts.count_artist_events(charts.entries, t, half_life) for half_life in (8, 104))
    home = (entries * present).sum(axis=1) / present.sum(axis=1)
    grids = [
        *(np.log(item @ wide + 0.003) for item in strengths[:2]),
        *(np.log(item @ near + 0.01) for item in strengths),
        present @ near,
        *(np.log(charts.get_lagged(t, "volume", lag) @ near + 0.01) for lag in (0, 1)),
        (first == t).astype(float) @ near,
        np.log(strength @ rate + 1e-4),
        np.log(strength @ normalize(rate**2) + 0.003),
        np.arcsinh(10 * strength @ regression),
        np.log(entries + 0.2),
        np.log(recent + 0.05),
        np.log1p(strength.groupby(charts.songs.artist[strength.index]).transform("sum")),
        np.log(entries @ near + 0.05),
        entries / entries.add(home + 0.5, axis=0),
    ]
    by_song = compute_song_features(charts, t).assign(
        home=np.log1p(home),
        reach=np.log1p((entries > 0).sum(axis=1)),
        export=np.log(present @ rate.mean(axis=1) / present.sum(axis=1) + 1e-4),
    )
    by_place = [np.log((lengths + 1) / (lengths.max() + 1)), np.log1p(adoptions), similarity.max(), similarity.mean()]
    frame = list_candidates((first > t) & (lengths > 0), grids, by_song, by_place)
    return frame, np.exp(0.4 * frame.pair_0)


def compute_top_ten_features(charts: Charts, t: int) -> tuple[pd.DataFrame, pd.Series]:
    strengths = [charts.get_lagged(t, "strength", lag) for lag in range(7)]
    strength, was_present, lengths = strengths[0], strengths[1] > 0, charts.lengths.loc[t]
    (rank, last_rank), (volume, last_volume) = (
        [charts.get_lagged(t, name, lag) for lag in (0, 1)] for name in ("rank", "volume")
    )
    age, first_top_ten = t - charts.first.loc[strength.index], charts.first_top_ten.loc[strength.index]
    by_artist = strength.groupby(charts.songs.artist[strength.index])
    near, stacked = normalize(charts.relate_places(t)[0] ** 4), np.stack(strengths)
    grids = [
        np.log(rank),
        np.log(last_rank.where(was_present, rank) / rank),
        *((strengths[i] - strengths[i + 1]).where((stacked[i : i + 2] > 0).all(axis=0), 0) for i in (1, 2)),
        stacked.max(axis=0) - strength,
        strength - np.where(stacked > 0, stacked, np.inf).min(axis=0),
        0 * strength + (stacked[:-1] > stacked[1:]).sum(axis=0) / (stacked[:-1] > 0).sum(axis=0),
        np.log(volume / volume.where(rank > 10).max()),
        np.log(volume / last_volume.where(was_present, volume)),
        np.log1p(age.clip(0, 52)),
        age == 0,
        age == 1,
        (age > 0) & ~was_present,
        *(np.log1p(charts.count_artist_events(charts.entries, t, half_life)) for half_life in (8, 104)),
        *(np.log1p(charts.count_artist_events(charts.top_tens, t, half_life)) for half_life in (26, 156)),
        np.log1p(by_artist.transform("sum") - strength),
        by_artist.transform("max") - strength,
        strength @ near,
        (strength - strengths[1]) @ near,
        (first_top_ten <= t).astype(float) @ near,
    ]
    turnover = charts.first_top_ten.apply(lambda weeks: weeks.between(max(t - 26, 0) + 1, t).sum()) / np.clip(t, 1, 26)
    by_place = [np.log((lengths + 1) / (lengths.max() + 1)), np.log(turnover + 0.2)]
    frame = list_candidates((strength > 0) & (first_top_ten > t), grids, compute_song_features(charts, t), by_place)
    log_rank, change, age, is_new = frame.pair_0, frame.pair_1, frame.pair_9, frame.pair_10
    distance = (log_rank - np.log(10.5)).clip(lower=0.05)
    interactions = [
        np.log(distance),
        *(np.arcsinh(item / distance) for item in (change, change + frame.pair_2 + frame.pair_3)),
        np.sign(change),
        *(np.arcsinh(item) for item in (20 * change, 20 * frame.pair_2, 20 * frame.pair_8, 10 * frame.pair_4)),
        *(log_rank * item for item in (is_new, frame.pair_11, age, frame.pair_15)),
        change * age,
        is_new * frame.song_17,
    ]
    frame = frame.assign(**{f"product_{i}": item.astype("float32") for i, item in enumerate(interactions)})
    return frame, np.exp(-log_rank)


def train_model(samples: list[pd.DataFrame]) -> Callable[[pd.DataFrame, pd.Series], np.ndarray] | None:
    if sum(sample.outcome.sum() for sample in samples) < 30:
        return None
    factor = np.quantile([sample.key.max() for sample in samples], 0.2)
    rows = pd.concat(samples).query("key <= @factor").sample(frac=1, random_state=0)[:250_000]
    outcomes, scaler = rows.outcome.to_numpy(), StandardScaler()
    z_scores = scaler.fit_transform(rows.drop(columns=["outcome", "key"])).clip(-6, 6)
    regression = LogisticRegression(alpha=50, solver="newton-cholesky", tol=1e-3)
    regression.fit(np.hstack([z_scores, np.abs(z_scores)])[:40_000], outcomes[:40_000])
    epoch_count = int(np.clip(600 * 1024 // len(rows), 1, 12))
    network = MLPClassifier((48,), alpha=0.2, batch_size=1024, learning_rate_init=0.01, max_iter=epoch_count)
    network.fit(z_scores, outcomes)
    share = outcomes.sum() / (outcomes.sum() + 4000)

    def compute_logits(frame: pd.DataFrame, weights: pd.Series) -> np.ndarray:
        z_scores = scaler.transform(frame).clip(-6, 6)
        probabilities = network.predict_proba(z_scores)[:, 1].astype(float).clip(1e-12, 1 - 1e-7)
        additive = regression.decision_function(np.hstack([z_scores, np.abs(z_scores)]))
        logits = (1 - share) * additive + share * np.log(probabilities / (1 - probabilities))
        return logits + np.log(np.minimum(factor * weights.to_numpy(), 1))

    return compute_logits


def run_backtest(charts: Charts, task: str) -> pd.DataFrame:
    is_entry, rng = task == "entry", np.random.default_rng(0)
    horizon, event_weeks = (4, charts.first) if is_entry else (12, charts.first_top_ten)
    last_week, model, samples, histograms, predictions = max(charts.weeks), None, {}, {}, []
    for t in sorted(charts.weeks):
        frame, weights = (compute_entry_features if is_entry else compute_top_ten_features)(charts, t)
        start, interval = next(item for item in ((104, 26), (26, 13), (12, 6), (0, 3)) if item[0] <= t)
        if (t - start) % interval == 0:
            model = train_model([sample for week, sample in samples.items() if week + horizon <= t][-78:])
        missing = (charts.lengths.loc[t - 4 * is_entry : t + horizon] == 0).sum()
        is_judged = (missing <= (0 if is_entry else 2))[frame.index.get_level_values("place")].to_numpy()
        is_judged = is_judged & (t + horizon <= last_week)
        outcomes = event_weeks.loc[frame.index.unique("song")].stack().reindex(frame.index) <= t + horizon
        if is_judged.any():
            keys = (rng.random(len(frame)) / weights).where(~outcomes, 0)[is_judged]
            keys = keys.nsmallest(3000 + outcomes[is_judged].sum())
            samples[t] = frame.loc[keys.index].assign(outcome=outcomes[keys.index], key=keys)
        if model is None:
            continue
        scores = pd.Series(model(frame, weights), frame.index)
        if is_judged.any():
            histograms[t] = pd.DataFrame({"score": scores.round(1), "outcome": outcomes})[is_judged].value_counts()
        if recent := [counts for week, counts in histograms.items() if week + horizon <= t][-26:]:
            counts = pd.concat(recent).groupby(["score", "outcome"]).sum().reset_index()
            platt = LogisticRegression().fit(counts[["score"]], counts.outcome, sample_weight=counts["count"])
            scores = platt.intercept_[0] + platt.coef_[0, 0] * scores
        ranked = expit(scores).sort_values(ascending=False)
        if is_entry:
            ranked = ranked[(ranked.groupby("place").cumcount() < 50) | (ranked.groupby("song").cumcount() < 10)]
        predictions.append(ranked.rename("probability").reset_index().assign(week=charts.weeks[t].week.iloc[0]))
    return pd.concat(predictions).join(charts.songs, on="song")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    all_charts = Charts(pd.read_parquet(sys.argv[1]))
    for name in ("entry", "top_ten"):
        run_backtest(all_charts, name).to_parquet(Path(sys.argv[2], f"{name}_predictions.parquet"))
    history = all_charts.rows.groupby(["place", "artist", "track"]).agg(
        first_week=("week", "min"), peak_rank=("rank", "min"), peak_week=("week", "first"), week_count=("week", "size")
    )
    history.to_parquet(Path(sys.argv[2], "song_chart_history.parquet"))
