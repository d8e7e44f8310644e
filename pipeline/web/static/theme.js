// Runs before the first paint, so that the default theme does not flash before the stored one.
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
