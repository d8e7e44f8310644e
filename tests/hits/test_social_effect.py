from itertools import takewhile

import pytest

from groundswell import hits, social
from pipeline.selection import list_required_assets
from resources.lake.transactions import Lake

SETTINGS = ["hits.first_listens=100", "hits.horizon_days=150", "hits.top_share=0.2", "hits.folds=1"]


@pytest.mark.parametrize("effect", [0, 2])
def test_social_features_improve_precision_only_with_a_social_effect(project, effect):
    # Other sources of variance are small, so that a thousand songs are enough to detect the effect.
    low_variance = {"fame_std": 0.4, "promotion_std": 0.4, "appeal_effect": 0.4, "noise_std": 0.3}
    size = {"listen_count": 900_000, "song_count": 2000, "days": 1000, "wave_days": 90}
    simulator = social.ListeningSimulator(
        social_effect=effect, influencer_share=0.1, influencer_odds_std=1.5, seed=21, **low_variance, **size
    )
    for kind, path in simulator.write_files(project.directory):
        project.import_rows(kind, path)
    lake = Lake(project.home, [*SETTINGS, "hits.ensemble_epochs=5"])
    assets = takewhile(lambda asset: asset.spec.name != "hit_evaluation", list_required_assets(["hits"]))
    assert project.materialize(
        *(table.name for asset in assets for table in asset.asset_tables), settings=SETTINGS
    ).success
    scores = hits.run_backtest(project.sql("FROM hit_examples"), lake.settings.hits).evaluation
    scores = scores.set_index(["feature_set", "model"])
    extended, social_only = scores.loc["extended", "groundswell"], scores.loc["social", "ensemble"]
    assert (
        extended["social_gain"] == extended["average_precision"] - scores["average_precision"]["spread", "groundswell"]
    )
    assert (extended["social_gain_low"] > 0) == bool(effect)
    assert (social_only["average_precision_low"] > social_only["hit_share"]) == bool(effect)
