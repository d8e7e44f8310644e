// Progressive enhancements: the theme toggle, autocomplete for names, and the audio player.

const root = document.documentElement;

document.getElementById("theme").addEventListener("click", () => {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, select")) {
    event.preventDefault();
    document.querySelector(".search input").focus();
  }
});

// On a narrow screen the menus scroll horizontally, so centre the current entry.
for (const current of document.querySelectorAll("nav [aria-current]")) {
  current.parentElement.scrollLeft = current.offsetLeft - (innerWidth - current.offsetWidth) / 2;
}

// Submit a pointer selection immediately. Arrow keys fire `change` for every entry, so they do not submit.
for (const select of document.querySelectorAll(".filters select")) {
  let byKeyboard = false;
  select.addEventListener("keydown", () => (byKeyboard = true));
  select.addEventListener("pointerdown", () => (byKeyboard = false));
  select.addEventListener("change", () => {
    if (!byKeyboard) select.form.requestSubmit();
  });
}

// On Back, a browser restores the form as it was left, though the page shows the results of its URL.
addEventListener("pageshow", (event) => {
  if (event.persisted) for (const form of document.forms) form.reset();
});

function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function attachAutocomplete(input, inputIndex) {
  const kind = input.dataset.suggests;
  const list = createElement("ul", { id: `suggestions-${inputIndex}`, className: "suggestions", role: "listbox" });
  let suggestions = [];
  let activeIndex = -1;
  let timer;
  input.after(list);
  input.role = "combobox";
  input.setAttribute("aria-controls", list.id);

  function showSuggestions(items, selectedIndex = -1) {
    [suggestions, activeIndex] = [items, selectedIndex];
    list.replaceChildren(...items.map(createOption));
    list.hidden = !items.length;
    input.ariaExpanded = !list.hidden;
    input.setAttribute("aria-activedescendant", list.children[activeIndex]?.id ?? "");
  }

  function createOption(item, index) {
    const note = [item.detail, kind === "all" && item.kind].filter(Boolean).join(" · ");
    const properties = { id: `${list.id}-${index}`, role: "option", ariaSelected: index === activeIndex };
    const children = [createElement("bdi", {}, item.name), createElement("small", {}, note)];
    const row = createElement("li", properties, ...children);
    row.addEventListener("mousedown", (event) => selectSuggestion(event, item));
    return row;
  }

  function selectSuggestion(event, item) {
    event.preventDefault();
    if (input.name === "q" || kind === "song") {
      const carried = [...document.querySelectorAll(".search [type=hidden]")].map(({ name, value }) => [name, value]);
      return location.assign([item.url, new URLSearchParams(carried).toString()].filter(Boolean).join("&"));
    }
    input.value = item.name;
    input.form.requestSubmit();
  }

  async function fetchSuggestions() {
    const q = input.value;
    const response = q.trim() && (await fetch(`/api/search/results?${new URLSearchParams({ q, kind, limit: 8 })}`));
    const items = response?.ok ? (await response.json()).items : [];
    if (input.value === q && document.activeElement === input) showSuggestions(items);
  }

  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(fetchSuggestions, 150);
  });
  input.addEventListener("blur", () => showSuggestions([]));
  input.addEventListener("keydown", (event) => {
    if (event.key === "Escape") showSuggestions([]);
    if (event.key === "Enter" && activeIndex >= 0) selectSuggestion(event, suggestions[activeIndex]);
    if (suggestions.length && (event.key === "ArrowDown" || event.key === "ArrowUp")) {
      event.preventDefault();
      const nextIndex = (activeIndex + 1) % suggestions.length;
      const previousIndex = activeIndex > 0 ? activeIndex - 1 : suggestions.length - 1;
      showSuggestions(suggestions, event.key === "ArrowDown" ? nextIndex : previousIndex);
    }
  });
  showSuggestions([]);
}

document.querySelectorAll("[data-suggests]").forEach(attachAutocomplete);

const buttons = [...document.querySelectorAll("a.play")];
if (buttons.length) {
  const audio = createElement("audio", { controls: true });
  const caption = createElement("bdi");
  const dock = createElement("div", { className: "dock", hidden: true }, caption, audio);
  document.body.append(dock);
  const updateButtons = () =>
    buttons.forEach((button) => button.classList.toggle("playing", button.href === audio.src && !audio.paused));
  audio.onplay = audio.onpause = updateButtons;
  audio.onerror = () => (caption.textContent = "The file has moved, or this browser cannot play its format.");
  for (const button of buttons) {
    button.addEventListener("click", (event) => {
      event.preventDefault();
      if (audio.src === button.href && !audio.paused) return audio.pause();
      if (audio.src !== button.href) audio.src = button.href;
      caption.textContent = button.closest("tr").querySelector("td:not(.player, .number)").textContent;
      dock.hidden = false;
      audio.play().catch(updateButtons);
    });
  }
}
