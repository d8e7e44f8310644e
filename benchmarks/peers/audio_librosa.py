"""The plain method in librosa and scikit-learn, on all cores. Arguments: MANIFEST OUTPUT.npz."""

import sys
from pathlib import Path

import librosa
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.mixture import GaussianMixture

SAMPLE_COUNT = 2000


def fit_mixture(path: Path) -> GaussianMixture:
    signal, rate = librosa.load(path)
    frames = librosa.feature.mfcc(y=signal, sr=rate, n_mfcc=20).T.astype(float)
    return GaussianMixture(32, covariance_type="diag", random_state=0).fit(frames)


def score_samples(mixture: GaussianMixture, samples: np.ndarray) -> list[float]:
    return [mixture.score(points) for points in samples]


def estimate_divergences(mixtures: list[GaussianMixture]) -> np.ndarray:
    samples = np.array([mixture.sample(SAMPLE_COUNT)[0] for mixture in mixtures])
    log_likelihoods = np.array(Parallel(-1)(delayed(score_samples)(mixture, samples) for mixture in mixtures))
    return (log_likelihoods.diagonal() - log_likelihoods) + (log_likelihoods.diagonal() - log_likelihoods).T


if __name__ == "__main__":
    manifest = Path(sys.argv[1])
    models = Parallel(-1)(delayed(fit_mixture)(manifest.parent / path) for path in pd.read_csv(manifest).path)
    np.savez(sys.argv[2], neighbors=estimate_divergences(models).argsort(axis=1)[:, 1:21])
