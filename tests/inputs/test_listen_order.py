from datetime import date, datetime, timedelta

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from groundswell.date_range import get_month_range
from groundswell.inputs.listens import deduplicate_listens, read_month
from groundswell.storage.views import create_connection

DB = create_connection()
MARCH_SECONDS = 31 * 86_400
SECONDS = st.sampled_from([-1, 0, MARCH_SECONDS - 1, MARCH_SECONDS]) | st.integers(0, MARCH_SECONDS)
LISTENER_IDS = st.integers(0, 3) | st.integers(0, 2**31 - 1)


@given(
    st.lists(st.integers(0, 50_000), min_size=4, max_size=4),
    st.lists(st.tuples(st.integers(0, 3), SECONDS, LISTENER_IDS), min_size=1),
)
def test_a_month_holds_its_distinct_listens_in_order(song_ids, listens):
    listens = [(spelling, datetime(2024, 3, 1) + timedelta(seconds=second), id_) for spelling, second, id_ in listens]
    names = ["spelling_id", "listened_at", "listener_id"]
    raw_listens = pa.table(list(map(list, zip(*listens, *listens[:2], strict=True))), names)

    def read_raw_listens(date_range):
        return DB.from_arrow(raw_listens).filter(date_range.to_sql("listened_at")).select("*, 1 AS precision_s")

    rows = deduplicate_listens(read_month(DB, read_raw_listens, np.array(song_ids), get_month_range("2024-03")))
    in_march = [listen for listen in listens if listen[1].date().replace(day=1) == date(2024, 3, 1)]
    expected = sorted({(song_ids[spelling], time, id_) for spelling, time, id_ in in_march})
    assert [tuple(row.values()) for row in rows.to_pylist()] == expected
