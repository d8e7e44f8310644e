"""The researcher's guide's examples, each on the demo's data as plain data frames."""

import re
from pathlib import Path

import pytest

import groundswell

GUIDE = (Path(__file__).parent.parent / "docs/guides/researcher.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", GUIDE.partition("## Your own method beside ours")[2], re.DOTALL)
FRAME_QUERIES = {
    "hits": {name: f"FROM {name}" for name in ("listens", "friends", "tags")},
    "recommend": {"feedback": "FROM feedback"},
    "audio": {"audio_files": "FROM audio_files ORDER BY artist, path LIMIT 14"},
    "popularity": {"metrics": "FROM metrics"},
    "trends": {"charts": "FROM charts QUALIFY dense_rank() OVER (ORDER BY service) = 1"},
}


@pytest.mark.parametrize("subject", FRAME_QUERIES)
def test_the_example_scores_a_custom_method_beside_ours(demo_home, subject):
    [example] = [example for example in EXAMPLES if f"from groundswell import {subject}\n" in example]
    with groundswell.connect(demo_home.path) as db:
        names = {name: db.sql(query).df() for name, query in FRAME_QUERIES[subject].items()}
    exec(example, names)
    results = names["results"].reset_index()
    is_custom = (results.astype(str) == "mine").any(axis=1)
    assert is_custom.any() and not is_custom.all()
    assert results[is_custom].select_dtypes(float).notna().any(axis=None)
