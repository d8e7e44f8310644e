// Renders each chart's Vega-Lite spec, and adds zoom buttons and links from marks to their pages.

// `ast` has Vega interpret its expressions, as the page's security policy forbids compiling them.
const OPTIONS = {
  actions: false,
  ast: true,
  defaultStyle: false,
  logLevel: 1, // Errors only.
  renderer: "svg",
  tooltip: { theme: "explorer" },
};

function getLinkUrl(item, links) {
  if (!item?.tooltip || !item.datum) return null;
  const isName = (value) => typeof value === "string" && !["", "all"].includes(value);
  const link = links.find(({ column }) => isName(item.datum[column]));
  if (!link) return null;
  const parameters = Object.entries(link.sources).map(([name, from]) => [name, item.datum[from] ?? link.values[from]]);
  const values = { ...link.carried, ...Object.fromEntries(parameters.filter(([, value]) => value != null)) };
  return `${link.path}?${new URLSearchParams(values)}`;
}

function dispatchZoom(chart, deltaY) {
  const frame = chart.querySelector(".role-frame .background");
  const { left, top, width, height } = frame.getBoundingClientRect();
  const centre = { clientX: left + width / 2, clientY: top + height / 2 };
  frame.dispatchEvent(new WheelEvent("wheel", { deltaY, ctrlKey: true, bubbles: true, ...centre }));
}

async function renderChart(chart) {
  const card = chart.closest(".card");
  const { spec, title, links } = JSON.parse(card.querySelector("script").textContent);
  if (chart.clientWidth < 480) spec.config.legend.columns = 2;
  const { view } = await vegaEmbed(chart, { ...spec, description: title }, OPTIONS);
  view.addEventListener("pointerover", (_, item) => chart.classList.toggle("on-link", !!getLinkUrl(item, links)));
  // Only a mouse click follows a link: a tap shows the tooltip, and a drag pans.
  let pointerDown;
  view.addEventListener("pointerdown", (event) => (pointerDown = event.pointerType === "mouse" ? event : null));
  view.addEventListener("click", (event, item) => {
    const isClick =
      pointerDown && Math.hypot(event.clientX - pointerDown.clientX, event.clientY - pointerDown.clientY) < 4;
    if (isClick && getLinkUrl(item, links)) location.assign(getLinkUrl(item, links));
  });
  const zoom = {
    in: () => dispatchZoom(chart, -400),
    out: () => dispatchZoom(chart, 400),
    reset: () => {
      view.finalize();
      renderChart(chart);
    },
  };
  for (const button of card.querySelectorAll("[data-zoom]")) button.onclick = zoom[button.dataset.zoom];
  chart.classList.add("drawn");
}

document.querySelectorAll(".chart").forEach(renderChart);
