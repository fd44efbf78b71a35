for (const head of document.querySelectorAll("#trials thead th")) {
  head.addEventListener("click", () => {
    const direction = head.ariaSort === "ascending" ? -1 : 1;
    for (const other of head.parentElement.cells) other.ariaSort = null;
    head.ariaSort = direction > 0 ? "ascending" : "descending";
    const body = head.closest("table").tBodies[0];
    const value = (row) => row.cells[head.cellIndex].dataset.value;
    const order = (a, b) => {
      if (a === "" || b === "") return (a === "") - (b === "");
      return direction * (isNaN(a - b) ? a.localeCompare(b) : a - b);
    };
    body.append(...[...body.rows].sort((a, b) => order(value(a), value(b))));
  });
}
