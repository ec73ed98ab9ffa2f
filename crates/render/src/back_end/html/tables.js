// Sorting and searching.

for (const box of document.querySelectorAll('.table')) {
  const body = box.querySelector('tbody');
  const search = box.querySelector('input');
  const more = box.querySelector('.more');
  const original = [...body.rows];
  let limit = Number(box.dataset.first);

  const filter = () => {
    const wanted = search?.value.trim().toLowerCase() ?? '';
    let found = 0;
    for (const row of body.rows) {
      const words = [...row.querySelectorAll('.words')].map(cell => `${cell.textContent} ${cell.querySelector('[title]')?.title ?? ''}`);
      row.hidden = !words.join(' ').toLowerCase().includes(wanted) || ++found > limit;
    }
    more.hidden = found <= limit;
    more.textContent = `Show all ${found.toLocaleString('en')}`;
  };
  search?.addEventListener('input', filter);
  more.addEventListener('click', () => {
    limit = Infinity;
    filter();
    search.focus({ preventScroll: true });
  });

  // Largest or A first, then the other way, then as it was.
  for (const button of box.querySelectorAll('th button')) {
    const heading = button.parentElement;
    const isWords = heading.classList.contains('words');
    const orders = isWords ? ['ascending', 'descending'] : ['descending', 'ascending'];
    button.addEventListener('click', () => {
      const order = orders[orders.indexOf(heading.getAttribute('aria-sort')) + 1];
      box.querySelector('[aria-sort]')?.removeAttribute('aria-sort');
      const keyed = original.map(row => {
        const cell = row.cells[heading.cellIndex];
        // A cell with no figure has no value, which gives NaN, and sorts last.
        return [isWords ? cell.textContent : Number(cell.dataset.value), row];
      });
      if (order) {
        heading.setAttribute('aria-sort', order);
        const sign = order === 'ascending' ? 1 : -1;
        keyed.sort(([a], [b]) => isWords ? sign * a.localeCompare(b, 'en', { numeric: true }) : isNaN(a) - isNaN(b) || sign * (a - b));
      }
      body.replaceChildren(...keyed.map(([, row]) => row));
      filter();
    });
  }
}
