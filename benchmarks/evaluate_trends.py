"""Next markets, the top ten and rising artists on real data, beside the simple rules."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import groundswell
from groundswell import trends
from groundswell.popularity.settings import PopularitySettings
from groundswell.storage.home import Home
from resources.files.importer import import_files
from resources.lake.transactions import Lake

PRECISION, AVERAGE_PRECISION = "precision_at_ten", "average_precision"
# Task, file, first and last year, the start of the scored part (a date, or a share of the weeks), and the measures.
PROTOCOLS = (
    ("entry", "world.parquet", None, "2019-01-01", (PRECISION, AVERAGE_PRECISION)),
    ("entry", "countries.csv.gz", None, 1 / 2, (AVERAGE_PRECISION,)),
    ("entry", "cities.csv.gz", None, 2 / 3, (AVERAGE_PRECISION,)),
    ("top_ten", "billboard.parquet", (2005, 2019), 1 / 2, (AVERAGE_PRECISION,)),
    ("top_ten", "billboard.parquet", (2014, 2026), 1 / 2, (AVERAGE_PRECISION,)),
    ("top_ten", "billboard.parquet", (1975, 1989), 1 / 2, (AVERAGE_PRECISION,)),
    ("top_ten", "countries.csv.gz", None, 1 / 2, (AVERAGE_PRECISION,)),
)
TASK_LABELS = {"entry": "Next market", "top_ten": "Top ten"}


def import_file(kind: str, path: Path, directory: Path) -> Path:
    """Import into a new home, so that the evaluation sees the names and weeks that a user's run would."""
    home = Home(directory / path.name)
    import_files(Lake(home), kind, [path])
    return home.path


def print_comparison(
    task: str, label: str, charts: pd.DataFrame, start: str | float, measures: tuple[str, ...]
) -> None:
    if isinstance(start, float):
        weeks = charts.first_day.drop_duplicates().sort_values()
        start = weeks.iloc[int(start * len(weeks))]
    results = trends.compare_models(charts, task, start=start)
    ours = results[results.model == "groundswell"].set_index("measure")
    for measure in measures:
        rules = results[results.model.str.startswith("rule") & (results.measure == measure)]
        rule, row = rules.loc[rules.value.idxmax()], ours.loc[measure]
        rule_text = f"{rule.value:.3f} ({rule.model.removeprefix('rule: ')})"
        interval = "" if pd.isna(row.low) else f" ({row.low:.3f} to {row.high:.3f})"
        cells = (
            TASK_LABELS[task],
            label,
            measure.replace("_", " "),
            rule_text,
            f"{row.value:.3f}{interval}",
            f"{ours.value.calibration:.2f}",
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def print_rising_backtests(homes: dict[str, Path]) -> None:
    print(
        "\n| Rising artists in | Picks | Weeks | Growth over artists of the same size | Listed |\n|---|---|---|---|---|"
    )
    for name, home in homes.items():
        with groundswell.connect(home) as db:
            signals = list(trends.iter_metric_signals(db.table("metrics"), PopularitySettings().get_kind))
            for history in trends.load_histories(db.table("charts")):
                signals += trends.iter_chart_signals(db.from_arrow(trends.summarize_artist_weeks(history)))
        for row in trends.find_rising_artists(signals)[1].itertuples():
            growth = f"{row.excess_growth:+.0%} ({row.lower_bound:+.0%} to {row.upper_bound:+.0%})"
            print(f"| {name} | {row.picker} | {row.week_count} | {growth} | {row.is_listed} |", flush=True)


def print_evaluation() -> None:
    data_directory = Path(os.environ["GROUNDSWELL_TEST_DATA"])
    with TemporaryDirectory() as directory:
        homes, charts = {}, {}
        for name in dict.fromkeys(protocol[1] for protocol in PROTOCOLS):
            homes[name] = import_file("charts", data_directory / "charts" / name, Path(directory))
            with groundswell.connect(homes[name]) as db:
                charts[name] = db.table("charts").df()
        print("| Task | Data | Measure | Simple rule | Groundswell | Mean probability ÷ true share |")
        print("|---" * 6 + "|")
        for task, name, years, start, measures in PROTOCOLS:
            rows = charts[name][charts[name].first_day.dt.year.between(*years)] if years else charts[name]
            print_comparison(task, f"{name}, {years[0]} to {years[1]}" if years else name, rows, start, measures)
        world = charts["world.parquet"]
        variants = {
            "top 50 only": world[world["rank"] <= 50],
            "every fifth country, ranks only": world[world.place.isin(sorted(set(world.place))[::5])].drop(
                columns="count"
            ),
            "2017 only": world[world.first_day.dt.year == 2017],
        }
        for label, rows in variants.items():
            print_comparison("entry", f"world.parquet, {label}", rows, 1 / 2, (PRECISION,))
        for name in ("wikipedia_daily.csv.gz", "wikipedia_weekly.csv.gz"):
            homes[name] = import_file("metrics", data_directory / "metrics" / name, Path(directory))
        print_rising_backtests(homes)
