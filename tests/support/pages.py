"""Reading pages in the browser."""

MARKUP = "</td><script>document.title='ran'</script><img src=x> {{ 7 * 7 }} $a$ &amp;"


def cells(page, table):
    return [row.split("\t") for row in page.locator(f"#{table} tbody tr").all_inner_texts()]
