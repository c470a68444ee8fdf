import { get, getAll, poll } from '../api.js'
import { badge, emptyState, h, heading, problemBox, runLink, table } from '../dom.js'
import { clock, count, dollars, duration, tokens } from '../format.js'

const STATUSES = ['running', 'awaiting_approval', 'completed', 'stopped', 'failed', 'cancelled']
const COLUMNS = [
  ['Status'], ['Input', 'wide clip'], ['Agent'], ['Submitted'],
  ['Duration', 'number'], ['Calls', 'number'], ['Tokens', 'number'], ['Cost', 'number']
]

const cells = run => [
  badge(run.status),
  runLink(run.id, run.input || run.id),
  run.agent,
  clock(run.submitted_at),
  duration(run.finished_at && run.finished_at - run.submitted_at),
  count(run.calls),
  count(tokens(run.usage)),
  dollars(run.usage.cost)
]

export default function runsPage (signal, _, query) {
  const wanted = Object.fromEntries(query)
  const link = changes => `#/runs?${new URLSearchParams(Object.entries({ ...wanted, cursor: '', ...changes }).filter(([, value]) => value))}`
  const option = (value, name) => h('option', { value, selected: wanted[name] === value }, value.replace('_', ' '))
  const filter = (name, label, all, values) => h('select',
    { id: name, 'aria-label': label, onchange: event => { location.hash = link({ [name]: event.target.value }) } },
    h('option', { value: '' }, all), values.map(value => option(value, name)))

  const agents = filter('agent', 'Agent', 'All agents', [])
  getAll('agents').then(all => agents.append(...all.map(({ name }) => new Option(name, name, false, name === wanted.agent))), () => {})
  const [problem, list, older] = [problemBox(), table(COLUMNS, run => run.id, cells), h('a', { hidden: true }, 'Older runs')]
  const empty = query.size
    ? emptyState('No runs match', h('a', { href: '#/runs' }, 'Show all runs'))
    : emptyState('No runs yet', h('a', { href: '#/talk' }, 'Talk to an agent'), ', or send ', h('code', 'POST /v1/runs'), '.')

  poll(signal, 2, problem.report, async () => {
    const { items, next } = await get('runs', wanted)
    list.fill(items)
    empty.hidden = items.length > 0
    older.hidden = !next
    older.href = link({ cursor: next })
  })
  return [
    h('div.row',
      h('div.grow', heading('Runs')),
      wanted.conversation && h('span.muted.clip', `Conversation ${wanted.conversation}`),
      agents,
      filter('status', 'Status', 'Any status', STATUSES)),
    problem, list, empty,
    h('div.row', wanted.cursor && h('a', { href: link() }, 'Latest runs'), older)
  ]
}
