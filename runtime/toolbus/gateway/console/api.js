// Requests to the gateway. Paths are relative, so that a proxy may serve it under a prefix.

const TOKEN = 'toolbus-token'

export const session = {
  caller: null,
  may: scope => session.caller.scopes.includes(scope),
  get token () { return sessionStorage.getItem(TOKEN) },
  set token (value) { value ? sessionStorage.setItem(TOKEN, value) : sessionStorage.removeItem(TOKEN) }
}

// A JavaScript number would round a long id, and an approver must see the real one.
const parse = text => JSON.parse(text, (_, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value)

const pause = milliseconds => new Promise(resolve => setTimeout(resolve, milliseconds))

async function send (path, { headers, ...options }) {
  const access = session.token ? { Authorization: `Bearer ${session.token}` } : {}
  const response = await fetch(`v1/${path}`, { ...options, headers: { ...access, ...headers } }).catch(() => {
    throw new Error('The gateway cannot be reached. Check that it is running.')
  })
  if (response.ok) return response
  const { error } = await response.json().catch(() => ({}))
  const message = error?.message ?? `The gateway answered with HTTP ${response.status}.`
  throw Object.assign(new Error(message), { status: response.status })
}

export async function get (path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value)
  return parse(await (await send(`${path}?${new URLSearchParams(given)}`, {})).text())
}

export async function getAll (path) {
  const page = await get(path)
  while (page.next) {
    const more = await get(path, { cursor: page.next })
    page.items.push(...more.items)
    page.next = more.next
  }
  return page.items
}

export async function post (path, body = {}, more = {}) {
  const headers = { 'Content-Type': 'application/json', ...more }
  return parse(await (await send(path, { method: 'POST', headers, body: JSON.stringify(body) })).text())
}

// Runs `refresh` now, and again and again while the page is open and visible.
export async function poll (signal, seconds, report, refresh) {
  do {
    await refresh().then(() => report(null), report)
    do await pause(seconds * 1000); while (document.hidden && !signal.aborted)
  } while (!signal.aborted)
}

async function * eventsOf (response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader()
  let rest = ''
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (rest + read.value).split('\n')
    rest = lines.pop()
    yield * lines.filter(line => line.startsWith('data: ')).map(line => parse(line.slice(6)))
  }
}

// Passes a run's events to `take`. It uses fetch, because EventSource cannot send a token.
export async function follow (signal, run, report, take) {
  let last = 0
  while (!signal.aborted) {
    try {
      const path = `runs/${encodeURIComponent(run)}/events`
      const response = await send(path, { signal, headers: { 'Last-Event-ID': last } })
      report(null)
      for await (const event of eventsOf(response)) {
        last = event.seq || last
        take(event)
        if (event.type === 'run_finished') return
      }
    } catch (error) {
      if (error.status < 500) return report(error)
      report(new Error('The connection to the gateway was lost. Trying again.'))
    }
    await pause(1000)
  }
}
