"""Evaluates the hit models on simulated data: `python -m benchmarks.calibrate_hits [worlds] [social]`.

`worlds` runs five simulated scenarios, none of which was used to design the default model. In those,
the paper's ensemble gets all training songs and its 1,000 epochs.
"""

import sys
from dataclasses import replace

import pandas as pd

import groundswell
from benchmarks.listening import create_simulated_home
from groundswell.social import ListeningSimulator
from groundswell.storage.home import Home
from pipeline.runner import run_subjects

FULL_ENSEMBLE_SETTINGS = ["hits.ensemble_songs=100000", "hits.ensemble_epochs=1000"]
BASE_SIMULATOR = ListeningSimulator(
    listen_count=5_000_000,
    listener_count=5000,
    song_count=20_000,
    frontier_count=5000,
    friendship_count=50_000,
    days=1300,
)
# Each scenario's simulator, `hits.first_listens` and `hits.top_share`.
SCENARIOS = {
    "stars": (replace(BASE_SIMULATOR, seed=201, fame_std=1.1, promotion_std=0.3), 200, 0.01),
    "lucky": (replace(BASE_SIMULATOR, seed=202, noise_std=0.9, appeal_effect=0.6), 100, 0.01),
    "slow burn": (replace(BASE_SIMULATOR, seed=203, wave_days=110, appeal_effect=1.2, influencer_share=0.08), 80, 0.01),
    "unsocial": (replace(BASE_SIMULATOR, seed=204, social_effect=0, promotion_std=0.9), 50, 0.02),
    "buzz": (
        replace(BASE_SIMULATOR, seed=205, social_effect=1.5, influencer_odds_std=1.3, appeal_effect=0.7),
        150,
        0.02,
    ),
}
REPORT_COLUMNS = ["protocol", "feature_set", "model", "hit_share", "precision", "recall", "precision_at_k", "brier"]
INTERVAL_METRICS = ["average_precision", "ratio_to_ensemble", "social_gain"]
REPORT_COLUMNS += [f"{name}{suffix}" for name in INTERVAL_METRICS for suffix in ("", "_low", "_high")]


def run_evaluation(home: Home, settings: list[str]) -> pd.DataFrame:
    outcome = run_subjects(home, ["social", "hits"], overrides=settings)
    if outcome.failures:
        raise RuntimeError(outcome.failures)
    with groundswell.connect(home.path) as db:
        return db.sql("FROM hit_evaluation").df()


def print_scores(title: str, scores: pd.DataFrame) -> None:
    print(f"\n{title}; test songs: {scores.groupby('protocol')['test_songs'].max().to_dict()}")
    print(scores[REPORT_COLUMNS].round(3).to_string(index=False), flush=True)


def evaluate_scenarios() -> None:
    for name, (simulator, first_listens, top_share) in SCENARIOS.items():
        with create_simulated_home(simulator) as home:
            settings = [f"hits.first_listens={first_listens}", f"hits.top_share={top_share}", *FULL_ENSEMBLE_SETTINGS]
            print_scores(f"Simulated, {name}", run_evaluation(home, settings))


def evaluate_social_effect() -> None:
    for effect in (0, 1, 2):
        with create_simulated_home(replace(BASE_SIMULATOR, seed=206, social_effect=effect)) as home:
            print_scores(
                f"Simulated, social effect {effect}",
                run_evaluation(home, ["hits.first_listens=100", "hits.top_share=0.05"]),
            )


if __name__ == "__main__":
    studies = {"worlds": evaluate_scenarios, "social": evaluate_social_effect}
    for study_name in sys.argv[1:] or studies:
        studies[study_name]()
