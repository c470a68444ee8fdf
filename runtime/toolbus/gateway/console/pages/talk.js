import { follow, getAll, post, session } from '../api.js'
import { showApprovals } from '../approval.js'
import { badge, emptyState, h, heading, problemBox, runLink, show } from '../dom.js'
import { answer } from '../format.js'
import { Story } from '../story.js'

const SAVED = 'toolbus-talk'
const SHOWN_CALLS = 12

const randomName = () => [...crypto.getRandomValues(new Uint32Array(4))].map(n => n.toString(36)).join('')

function exchange (signal, { id, input }) {
  const [story, problem] = [new Story(), problemBox()]
  const [status, calls, approvals, text] = [h('span'), h('div.row'), h('div.stack'), h('p.prose')]

  function draw () {
    const { result } = story
    const atEnd = innerHeight + scrollY >= document.body.scrollHeight - 80
    show(status, story.status, badge)
    show(calls, story.calls.slice(-SHOWN_CALLS).map(call => [call.tool, call.status]), all =>
      all.map(([tool, state]) => h('code.badge.clip', { 'data-state': state, title: state }, tool)))
    showApprovals(approvals, [...story.approvals.values()])
    show(text, result ? answer(result.output ?? '') : story.turn?.text, words => words)
    if (result?.message) problem.report(result)
    if (atEnd) scrollTo(0, document.body.scrollHeight)
  }

  follow(signal, id, problem.report, event => {
    story.apply(event)
    draw()
  })
  draw()
  return [
    h('p.said.prose', input),
    h('article.card.stack', h('div.row', status, h('div.grow', calls), runLink(id, 'Open run')), approvals, text, problem)
  ]
}

export default function talkPage (signal) {
  let talk = JSON.parse(sessionStorage.getItem(SAVED)) ?? { conversation: randomName(), runs: [] }
  const [problem, log] = [problemBox(), h('div.stack', { role: 'log' })]
  const agents = h('select', { 'aria-label': 'Agent', onchange: startAfresh })
  const message = h('textarea.grow', { rows: 2, required: true, 'aria-label': 'Message', placeholder: 'Message. Enter sends it, and Shift+Enter starts a new line.', onkeydown })
  const context = h('input', { 'aria-label': 'Context', placeholder: 'Context, as a JSON object', value: talk.context })
  const button = h('button.primary', 'Send')
  const form = h('form.card.row.composer', { hidden: true, onsubmit }, message, button)
  const none = emptyState('No agents yet', 'Publish some with ', h('code', 'toolbus agents apply APP'), '.')
  const denied = emptyState('You cannot start runs', 'Your token lacks the scope to submit.')

  function startAfresh () {
    talk = { conversation: randomName(), runs: [] }
    sessionStorage.removeItem(SAVED)
    log.replaceChildren()
  }

  function onkeydown (event) {
    if (event.key !== 'Enter' || event.shiftKey || event.isComposing) return
    event.preventDefault()
    if (!button.disabled) form.requestSubmit()
  }

  async function onsubmit (event) {
    event.preventDefault()
    button.disabled = true
    try {
      const body = { agent: agents.value, input: message.value, conversation: talk.conversation }
      const { id, input } = await post('runs', { ...body, context: JSON.parse(context.value || '{}') })
      Object.assign(talk, { agent: agents.value, context: context.value }).runs.push({ id, input })
      log.append(...exchange(signal, { id, input }))
      message.value = ''
      problem.report(null)
      sessionStorage.setItem(SAVED, JSON.stringify(talk))
    } catch (error) {
      problem.report(error instanceof SyntaxError ? new Error('The context must be JSON, such as {"user": "Ada"}.') : error)
    }
    button.disabled = false
  }

  getAll('agents').then(all => {
    agents.append(...all.map(({ name }) => new Option(name, name, false, name === talk.agent)))
    none.hidden = all.length > 0
    denied.hidden = !all.length || session.may('submit')
    form.hidden = !all.length || !session.may('submit')
    message.focus()
  }, problem.report)
  log.append(...talk.runs.flatMap(run => exchange(signal, run)))
  return [
    h('div.row', h('div.grow', heading('Talk')), agents, context, h('button', { onclick: startAfresh }, 'New conversation')),
    log, problem, none, denied, form
  ]
}
