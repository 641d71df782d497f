// Airflow keeps the user's choice of theme here. Without one, the system's applies.
const followTheme = () => (document.documentElement.dataset.theme = localStorage.theme ?? "");
followTheme();
addEventListener("storage", followTheme);

function filterTables() {
  const wanted = document.querySelector("input").value.trim().toLowerCase();
  const state = document.querySelector("[aria-pressed=true]").dataset.show;
  const rows = [...document.querySelectorAll("tr[data-state]")];
  for (const row of rows) {
    const hasState = !state || row.dataset.state === state;
    row.hidden = !hasState || !row.dataset.name.toLowerCase().includes(wanted);
  }
  document.querySelector("#no-match").hidden = rows.some((row) => !row.hidden);
}
addEventListener("input", filterTables);

addEventListener("click", (event) => {
  const tile = event.target.closest(".tile");
  if (tile) {
    for (const each of document.querySelectorAll(".tile")) {
      each.setAttribute("aria-pressed", each === tile);
    }
    filterTables();
  }
  // Airflow's frame may not navigate the window around it, so Airflow's router is asked to.
  const link = event.target.closest("a[data-airflow]");
  if (link && parent !== window && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    parent.history.pushState(null, "", link.href);
    parent.dispatchEvent(new PopStateEvent("popstate"));
  }
});
