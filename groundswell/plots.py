"""The theme of every chart, and its rendering as SVG and PNG.

A chart is a function in a subject's `charts.py` that takes a connection with every view and returns
an Altair chart. Dagster's metadata, the explorer and the report all draw that one definition.
"""

import threading
from typing import Any

import altair as alt
import vl_convert

type Chart = alt.TopLevelMixin

WIDTH, HEIGHT = 640, 300
# Distinguishable with the common kinds of colour blindness, and legible on light and dark pages.
PALETTE = ["#2f7ed8", "#e8801a", "#1aa385", "#c75a9b", "#8a6fd6", "#b39a1f", "#56b4e9", "#d1495b"]
BLUE, ORANGE, GREEN = PALETTE[:3]
GREY = "#8b95a1"

_LABELS = {"labelFontSize": 11, "titleFontSize": 11, "titleFontWeight": 500}
THEME: dict[str, Any] = {
    "font": "Inter, Helvetica, Arial, sans-serif",
    "view": {"stroke": None, "continuousWidth": WIDTH, "continuousHeight": HEIGHT},
    "title": {"anchor": "start", "fontSize": 14, "fontWeight": 600, "offset": 12},
    "axis": {"gridOpacity": 0.2, "gridColor": GREY, "domain": False, "ticks": False, **_LABELS, "labelPadding": 7},
    "axisX": {"labelSeparation": 12, "titlePadding": 10},
    "axisQuantitative": {"tickCount": 6},
    "axisTemporal": {"grid": False, "tickCount": 8, "domain": True, "domainColor": GREY},
    "legend": {"orient": "bottom", **_LABELS, "symbolOpacity": 1, "symbolStrokeWidth": 3},
    "scale": {"barBandPaddingInner": 0.25},
    "mark": {"color": BLUE},
    "range": {"category": PALETTE},
}

_CONTROL_TO_SPACE = dict.fromkeys(set(range(32)) - set(b"\t\n\r"), " ")
_ALTAIR_SETTINGS = threading.Lock()  # Altair's settings are global, and the explorer draws in many threads.


def build_spec(chart: Chart, *, is_simulated: bool = False) -> dict[str, Any]:
    """The chart as themed Vega-Lite, with its data inline."""
    with _ALTAIR_SETTINGS, alt.data_transformers.disable_max_rows():
        spec = chart.to_dict(validate=False)
    spec["config"] = THEME
    if is_simulated:
        title = spec.get("title", "")
        title = title if isinstance(title, dict) else {"text": title}
        spec["title"] = title | {"text": f"{title['text']} (simulated)".strip()}
    return spec


def pop_title(spec: dict[str, Any]) -> tuple[str, str]:
    """Remove the title and subtitle, for a page to set as text that can wrap."""
    titled_view = next((view for view in (spec, *spec.get("layer", ())) if "title" in view), {})
    title = titled_view.get("title", "")
    for view in (spec, *spec.get("layer", ())):
        view.pop("title", None)
    return (title["text"], title.get("subtitle", "")) if isinstance(title, dict) else (title, "")


def make_responsive(spec: dict[str, Any], zoom: str = "", keeps_shape: bool = False) -> dict[str, Any]:
    """For a page: as wide as its container where the chart is one view, and zooming along the axes in `zoom`."""
    spec = spec | {"background": "transparent"}
    is_one_view = "layer" in spec or ("mark" in spec and not {"facet", "row", "column"} & set(spec["encoding"]))
    if keeps_shape or not is_one_view:
        return spec
    # The wheel alone must still scroll the page. A pinch arrives as the wheel with Ctrl.
    selection = {"type": "interval", "encodings": list(zoom), "zoom": "wheel![event.ctrlKey || event.metaKey]"}
    zoom_params = {"params": [{"name": "zoom", "select": selection, "bind": "scales"}]} if zoom else {}
    if "layer" in spec:
        first_layer, *other_layers = map(_add_hover_points, spec["layer"])
        spec["layer"] = [first_layer | zoom_params, *other_layers]
    else:
        spec = _add_hover_points(spec) | zoom_params
    return spec | {"width": "container", "autosize": {"type": "fit-x", "contains": "padding"}}


def _add_hover_points(view: dict[str, Any]) -> dict[str, Any]:
    """Remove the view's width. A line with a tooltip gets transparent points, as larger hover targets."""
    view = {key: part for key, part in view.items() if key != "width"}
    mark = view.get("mark", {})
    if mark.get("type") == "line" and not mark.get("point") and "tooltip" in view["encoding"]:
        view["mark"] = mark | {"point": {"opacity": 0, "size": 150}}
    return view


def _replace_control_characters(value: Any) -> Any:
    """Replace them with spaces in every string of a spec. XML cannot hold them, and the renderer aborts the process."""
    if isinstance(value, dict):
        return {key: _replace_control_characters(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_replace_control_characters, value))
    return value.translate(_CONTROL_TO_SPACE) if isinstance(value, str) else value


def render_svg(spec: dict[str, Any]) -> str:
    return vl_convert.vegalite_to_svg(_replace_control_characters(spec), allowed_base_urls=[])


def render_png(spec: dict[str, Any], scale: float = 1) -> bytes:
    return vl_convert.vegalite_to_png(_replace_control_characters(spec), scale=scale, allowed_base_urls=[])
