import { get, poll, session } from './api.js'
import { h, heading, problemBox } from './dom.js'
import approvalsPage from './pages/approvals.js'
import runPage from './pages/run.js'
import runsPage from './pages/runs.js'
import talkPage from './pages/talk.js'
import toolsPage from './pages/tools.js'

const PAGES = new Map([
  ['runs', (signal, id, query) => (id ? runPage : runsPage)(signal, id, query)],
  ['approvals', approvalsPage],
  ['tools', toolsPage],
  ['talk', talkPage]
])
const THEME = 'toolbus-theme'

const byId = id => document.getElementById(id)
const lostPage = () => [heading('No such page'), h('p', h('a', { href: '#/runs' }, 'Go to the runs'))]
let leaving = new AbortController()

function route () {
  const [path, query] = location.hash.split('?')
  const [, name = 'runs', id] = path.split('/')
  const focused = document.activeElement.closest('main [id]')?.id
  leaving.abort()
  leaving = new AbortController()
  const parts = (PAGES.get(name || 'runs') ?? lostPage)(leaving.signal, id, new URLSearchParams(query))
  byId('page').replaceChildren(...parts)
  for (const link of document.querySelectorAll('nav a')) {
    link.ariaCurrent = link.hash === `#/${name}` ? 'page' : null
  }
  const title = document.querySelector('h1')
  document.title = `${title.textContent} · toolbus`
  ;(byId(focused) ?? title).focus()
}

function askForToken (error) {
  const problem = problemBox()
  const token = h('input', { type: 'password', required: true, pattern: '\\s*[!-~]+\\s*', 'aria-label': 'Token', autocomplete: 'current-password' })
  const onsubmit = event => {
    event.preventDefault()
    session.token = token.value.trim()
    start()
  }
  problem.report(session.token && error)
  session.token = null
  byId('page').replaceChildren(h('form.card.stack.narrow', { onsubmit },
    heading('Sign in'), h('p.muted', 'This gateway needs a token. It is kept in this tab until you close it.'),
    token, problem, h('button.primary', 'Sign in')))
  token.focus()
}

async function countApprovals () {
  const { items, next } = await get('approvals', { limit: 9 })
  byId('waiting').hidden = !items.length
  byId('waiting').textContent = `${items.length}${next ? '+' : ''}`
}

async function start () {
  try {
    session.caller = await get('me')
  } catch (error) {
    if (error.status === 401) return askForToken(error)
    byId('page').replaceChildren(h('p.problem', { role: 'alert' }, error.message))
    return setTimeout(start, 2000)
  }
  const { name, tenant } = session.caller
  byId('caller').textContent = session.token ? [name, tenant].filter(Boolean).join(' · ') : ''
  byId('sign-out').hidden = !session.token
  addEventListener('hashchange', route)
  poll(new AbortController().signal, 2, () => {}, countApprovals)
  route()
}

function useTheme (theme) {
  document.documentElement.dataset.theme = theme ?? ''
  const isDark = theme ? theme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches
  byId('theme').textContent = isDark ? 'Light' : 'Dark'
  byId('theme').onclick = () => {
    localStorage.setItem(THEME, isDark ? 'light' : 'dark')
    useTheme(localStorage.getItem(THEME))
  }
}

byId('sign-out').onclick = () => {
  sessionStorage.clear()
  location.reload()
}
useTheme(localStorage.getItem(THEME))
start()
