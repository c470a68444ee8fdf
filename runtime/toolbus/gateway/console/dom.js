// The helpers that build every page. A string always becomes a text node, and never HTML.

export function h (selector, ...rest) {
  const [tag, ...classes] = selector.split('.')
  const element = document.createElement(tag)
  element.classList.add(...classes)
  if (rest[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(rest.shift())) {
      if (name.startsWith('on')) element.addEventListener(name.slice(2), value)
      else if (value !== false && value != null) element.setAttribute(name, value === true ? '' : value)
    }
  }
  element.append(...rest.flat().filter(child => child !== false && child != null))
  return element
}

const shown = new WeakMap()

// Replaces the children only if `data` has changed, which keeps focus and selected text.
export function show (container, data, render) {
  const signature = JSON.stringify(data ?? null)
  if (shown.get(container) === signature) return
  shown.set(container, signature)
  container.replaceChildren(...[render(data)].flat().filter(Boolean))
}

const lists = new WeakMap()

// Keeps one child for each item. `create` gives an element, and a function that updates it.
export function showEach (container, items, keyOf, create) {
  const before = lists.get(container) ?? new Map()
  const after = new Map(items.map(item => [keyOf(item), before.get(keyOf(item)) ?? create(item)]))
  for (const [key, { element }] of before) {
    if (!after.has(key)) element.remove()
  }
  let next = container.firstChild
  for (const item of items) {
    const { element, update } = after.get(keyOf(item))
    if (element === next) next = next.nextSibling
    else container.insertBefore(element, next)
    update?.(item)
  }
  lists.set(container, after)
}

export const heading = text => h('h1', { tabindex: -1 }, text)

export const badge = state => h('span.badge', { 'data-state': state }, state.replace('_', ' '))

export const runLink = (id, text) => h('a', { href: `#/runs/${encodeURIComponent(id)}` }, text)

export const emptyState = (title, ...advice) =>
  h('div.card.stack.empty', { hidden: true }, h('h2', title), h('p.muted', ...advice))

export function problemBox () {
  const element = h('p.problem', { role: 'alert', hidden: true })
  element.report = error => {
    element.hidden = !error
    show(element, error?.message, message => message)
  }
  return element
}

// Builds a table. Each column is [title, class]. `cells` returns an item's cells, as nodes or text.
export function table (columns, keyOf, cells) {
  const body = h('tbody')
  const head = h('thead', h('tr', columns.map(([title, kind]) => h('th', { scope: 'col', class: kind }, title))))
  const element = h('div.card.flush', { hidden: true }, h('table', head, body))
  element.fill = items => {
    element.hidden = !items.length
    showEach(body, items, keyOf, () => {
      const row = h('tr', columns.map(([, kind]) => h('td', { class: kind })))
      const place = (cell, n) => show(row.cells[n], cell?.outerHTML ?? cell, () => cell ?? '–')
      return { element: row, update: item => cells(item).forEach(place) }
    })
  }
  return element
}
