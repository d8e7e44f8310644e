"""The entity pages' charts, as Vega-Lite specs. Altair would take longer to build one than the page takes in all."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any

from groundswell.entities.places import get_place_name
from groundswell.plots import BLUE, GREEN, GREY, ORANGE, THEME
from groundswell.popularity.forecast_model import FREQUENCIES
from pipeline.web.context import QueryContext
from pipeline.web.formatting import format_value
from pipeline.web.queries import Row

type Spec = dict[str, Any]

OUTLINE_URL = "/static/countries-110m.json"
MAX_EVENT_LABELS = 12
MAX_HEAT_MAP_WEEKS = 260
_STATE_COLORS = {"On the chart": BLUE, "Was on it": GREY, "May enter next": ORANGE}
_RANK_COLORS = ["#c2283f", "#f2a93b", "#a9c8e8"]  # From No. 1 down.
_UTC_DAY = {"type": "temporal", "timeUnit": "utcyearmonthdate", "format": "%-d %b %Y"}
_RANK_TOOLTIP = {"field": "rank", "title": "Rank", "type": "quantitative"}
_PERIOD_DAYS = {name: days for days, name in FREQUENCIES.items()}


def build_map(context: QueryContext, title: str, markets: Sequence[Row], predictions: Sequence[Row]) -> list[Spec]:
    """Plot a dot for each place of `markets` (place, rank, peak_rank) and of `predictions` (place, probability)."""
    labels = {row["place"]: ("Was on it", f"Peaked at No. {row['peak_rank']}") for row in reversed(markets)}
    labels |= {
        row["place"]: ("May enter next", f"{row['probability']:.1%} within four weeks") for row in reversed(predictions)
    }
    labels |= {row["place"]: ("On the chart", f"No. {row['rank']}") for row in reversed(markets) if row["rank"]}
    locations = context.fetch_all("SELECT place, latitude, longitude FROM place_locations WHERE latitude IS NOT NULL")
    rows = [
        {"place": place, "name": get_place_name(place), "latitude": latitude, "longitude": longitude}
        | dict(zip(("state", "detail"), labels[place], strict=True))
        for place, latitude, longitude in locations
        if place in labels
    ]
    if not rows:
        return []
    # Frame all of the home's places, so that a market without a dot is visibly absent.
    _, latitudes, longitudes = zip(*locations, strict=True)
    margin = max(4, 0.08 * (max(longitudes) - min(longitudes)))
    corners = [
        [max(min(longitudes) - margin, -179), max(min(latitudes) - margin / 2, -85)],
        [min(max(longitudes) + margin, 179), min(max(latitudes) + margin / 2, 85)],
    ]
    states = [state for state in _STATE_COLORS if any(row["state"] == state for row in rows)]
    outline = {
        "data": {"url": OUTLINE_URL, "format": {"type": "topojson", "feature": "countries"}},
        "mark": {
            "type": "geoshape", "fill": GREY, "fillOpacity": 0.16, "stroke": GREY, "strokeOpacity": 0.35,
            "strokeWidth": 0.5, "clip": True, "aria": False,
        },
    }  # fmt: skip
    dots = {
        "data": {"name": "rows"},
        "mark": {"type": "circle", "size": 130 if len(locations) < 20 else 60, "opacity": 0.85},
        "encoding": {
            "longitude": {"field": "longitude", "type": "quantitative"},
            "latitude": {"field": "latitude", "type": "quantitative"},
            "color": {
                "field": "state",
                "title": None,
                "scale": {"domain": states, "range": [_STATE_COLORS[state] for state in states]},
            },
            "tooltip": [{"field": "name", "title": "Place"}, {"field": "detail", "title": "Chart"}],
        },
    }
    frame = {"type": "Feature", "properties": {}, "geometry": {"type": "MultiPoint", "coordinates": corners}}
    projection = {"type": "equirectangular", "fit": frame}
    return [_build_spec(title, [outline, dots], {"rows": rows}, projection=projection, height=300)]


def build_heat_map(context: QueryContext) -> list[Spec]:
    """Plot the rank of the song in `entity_entries` by place and week, with places in order of entry."""
    entries = context.fetch_all(f"""
        SELECT service, place, week::VARCHAR, (week + 7)::VARCHAR, rank FROM entity_entries
        QUALIFY dense_rank() OVER (ORDER BY monday DESC) <= {MAX_HEAT_MAP_WEEKS} ORDER BY week, rank, place""")
    has_services = len({service for service, *_ in entries}) > 1
    rows = [
        {"place": place, "name": get_place_name(place) + (f" ({service})" if has_services else "")}
        | {"week": week, "end": end, "rank": rank}
        for service, place, week, end, rank in entries
    ]
    max_rank = max([10, *(row["rank"] for row in rows)])
    cells = {
        "data": {"name": "rows"},
        "mark": {"type": "rect", "aria": False},
        "encoding": {
            "x": _encode_date("week"),
            "x2": {"field": "end"},
            "y": {"field": "name", "type": "nominal", "title": None, "sort": None, "scale": {"paddingInner": 0.12}},
            "color": {
                "field": "rank",
                "type": "quantitative",
                "title": "Rank",
                "scale": {"type": "log", "domain": [1, max_rank], "range": _RANK_COLORS, "interpolate": "lab"},
                "legend": {"gradientThickness": 8, "values": [1, 10, max_rank], "format": "d"},
            },
            "tooltip": [
                {"field": "name", "title": "Place"},
                {"field": "week", "title": "Week of", **_UTC_DAY},
                _RANK_TOOLTIP,
            ],
        },
    }
    height = 15 * len({row["name"] for row in rows})
    return [_build_spec("Its rank, by place and week", [cells], {"rows": rows}, height=height)]


def build_metric_chart(
    metric: Row, observations: Sequence[tuple[date, float]], events: Sequence[Row], forecast: Row | None
) -> Spec:
    """Plot one metric's observations, with `events` and the interval of `forecast`.

    `metric` has the name in "metric" and the kind in "kind".
    """
    name = format_value("metric", metric["metric"])
    y_axis = {"field": "value", "type": "quantitative", "title": None, "axis": {"format": "~s"}}
    y_axis["scale"] = {"zero": metric["kind"] == "daily"}
    day_tooltip = {"field": "date", "title": "Day", **_UTC_DAY}
    value_tooltip = {"field": "value", "title": name, "type": "quantitative", "format": ",.0f"}
    datasets: dict[str, list[Row]] = {"rows": [{"date": str(day), "value": value} for day, value in observations]}
    layers: list[Spec] = [
        {
            "data": {"name": "rows"},
            "mark": {"type": "line", "strokeWidth": 1.5, "point": len(observations) < 15},
            "encoding": {"x": _encode_date("date"), "y": y_axis, "tooltip": [day_tooltip, value_tooltip]},
        }
    ]
    captions = []
    if forecast:
        datasets["forecast"] = _convert_forecast(metric["kind"], observations[-1], forecast)
        position = {"x": _encode_date("date"), "y": y_axis}
        band = position | {"y": y_axis | {"field": "lower_bound"}, "y2": {"field": "upper_bound"}}
        layers += [
            {
                "data": {"name": "forecast"},
                "mark": {"type": "area", "color": ORANGE, "opacity": 0.25},
                "encoding": band,
            },
            {"data": {"name": "forecast"}, "mark": {"type": "line", "color": ORANGE}, "encoding": position},
        ]
        average = f", as a mean per {forecast['frequency']}" if metric["kind"] == "daily" else ""
        captions.append(f"Orange: the {forecast['horizon_days']}-day forecast and its range{average}")
    if visible_events := [row for row in events if row["date"] >= observations[0][0]]:
        datasets["events"] = [{"date": str(row["date"]), "event": row["name"]} for row in visible_events]
        encoding = {"x": _encode_date("date"), "tooltip": [day_tooltip, {"field": "event", "title": "Event"}]}
        rule = {"type": "rule", "color": GREEN, "strokeDash": [4, 3], "strokeWidth": 1.5}
        layers.append({"data": {"name": "events"}, "mark": rule, "encoding": encoding})
        if len(visible_events) <= MAX_EVENT_LABELS:
            label = {"type": "text", "color": GREEN, "angle": 270, "align": "right", "dy": -8, "limit": 130}
            encoding = encoding | {"y": {"value": 2}, "text": {"field": "event"}}
            layers.append({"data": {"name": "events"}, "mark": label, "encoding": encoding})
        captions.append("Green: events")
    return _build_spec({"text": name.capitalize(), "subtitle": ". ".join(captions)}, layers, datasets, height=230)


def _convert_forecast(kind: str, last_observation: tuple[date, float], forecast: Row) -> list[Row]:
    """Return the forecast's first and last point, in the unit of the observations."""
    last_date, last_value = last_observation
    end = {name: forecast[name] for name in ("value", "lower_bound", "upper_bound")}
    start = dict.fromkeys(end, last_value)
    if kind == "daily":
        period_count = forecast["horizon_days"] / _PERIOD_DAYS[forecast["frequency"]]
        start = end = {name: total / period_count for name, total in end.items()}
    elif kind == "counter":
        end = {name: last_value + increase for name, increase in end.items()}
    return [start | {"date": str(last_date)}, end | {"date": str(last_date + timedelta(forecast["horizon_days"]))}]


def _encode_date(field: str) -> Spec:
    axis = {"format": "%-d %b %Y", "labelOverlap": True, "labelBound": True, "tickCount": 5}
    return {"field": field, "type": "temporal", "title": None, "scale": {"type": "utc"}, "axis": axis}


def _build_spec(title: str | Spec, layers: list[Spec], datasets: dict[str, list[Row]], **properties: Any) -> Spec:
    return {"title": title, "layer": layers, "datasets": datasets, "config": THEME, **properties}
