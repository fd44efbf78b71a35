const search = document.querySelector("#search");
if (search) {
  search.closest("p").hidden = false;
  const rows = [...document.querySelectorAll("#changed tbody tr")];
  const texts = rows.map((row) => [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase());
  search.addEventListener("input", () => {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    rows.forEach((row, index) => (row.hidden = !words.every((word) => texts[index].includes(word))));
    for (const group of document.querySelectorAll("#changed .group, #changed .row")) {
      group.hidden = !group.querySelector("tbody tr:not([hidden])");
      if (words.length && group.matches("details")) group.open = true;
    }
    const found = rows.filter((row) => !row.hidden).length;
    document.querySelector("#found").textContent = words.length ? `${found} of ${rows.length} match` : "";
  });
}
