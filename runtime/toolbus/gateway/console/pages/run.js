import { follow, post, session } from '../api.js'
import { showApprovals } from '../approval.js'
import { badge, h, heading, problemBox, runLink, show } from '../dom.js'
import { answer, clock, count, dollars, duration, json, now, tokens } from '../format.js'
import { Story } from '../story.js'
import { waterfall } from '../waterfall.js'

const FRAME_MILLISECONDS = 100

const factsOf = (story, until) => [
  ['Submitted', story.first && clock(story.first.at)],
  ['Duration', story.first && duration(until - story.first.at)],
  ['Turns', count(story.turn?.number ?? 0)],
  ['Calls', count(story.calls.length)],
  ['Tokens', count(tokens(story.usage))],
  ['Cached', count(story.usage.cache_read_tokens)],
  ['Cost', dollars(story.usage.cost)]
]

const requestOf = first => first && [
  h('h2', 'Input'),
  h('p.prose', first.input || 'Takes up a failed run.'),
  Object.keys(first.context).length > 0 && h('pre', json(first.context, 0)),
  h('div.row',
    h('a', { href: `#/runs?${new URLSearchParams({ conversation: first.conversation })}` }, 'Runs of this conversation'),
    first.parent && runLink(first.parent.slice(0, 33), 'The run that called it'))
]

const outcomeOf = ([result, text]) => [
  h('h2', 'Answer'),
  result?.message && h('p.problem', `${result.message} (${result.reason})`),
  result?.output != null && h('p.prose', answer(result.output)),
  !result && (text ? h('p.prose', text) : h('p.muted', 'None yet.'))
]

export default function runPage (signal, id) {
  const [story, problem, chart] = [new Story(), problemBox(), waterfall()]
  const [title, status, approvals] = [heading('Run'), h('span', { role: 'status' }), h('div.stack')]
  const [facts, request, outcome] = [h('dl.card.facts'), h('section.card.stack'), h('section.card.stack')]
  const cancel = h('button.danger', { hidden: true, onclick: () => post(`runs/${encodeURIComponent(id)}/cancel`).catch(problem.report) }, 'Cancel run')
  const body = h('div.stack', { hidden: true }, facts, approvals, chart, h('div.pair', request, outcome))
  const pending = h('p.muted', { hidden: true }, 'Waiting for an aggregator to take up the run.')

  function draw () {
    if (!story.lastAt) return
    const until = story.result ? story.lastAt : Math.max(now(), story.lastAt)
    body.hidden = false
    pending.hidden = true
    cancel.hidden = Boolean(story.result) || !session.may('submit')
    show(title, story.first?.agent, agent => agent ? `Run of ${agent}` : 'Run')
    show(status, story.status, badge)
    show(facts, factsOf(story, until), all => all.map(([name, value]) => h('div', h('dt', name), h('dd', value ?? '–'))))
    show(request, Boolean(story.first), () => requestOf(story.first))
    show(outcome, [story.result, story.turn?.text], outcomeOf)
    showApprovals(approvals, [...story.approvals.values()])
    chart.draw(story, until)
    if (story.result) clearInterval(frames)
  }

  function report (error) {
    problem.report(error)
    pending.hidden = Boolean(error || story.lastAt)
  }

  const frames = setInterval(draw, FRAME_MILLISECONDS)
  signal.addEventListener('abort', () => clearInterval(frames))
  follow(signal, id, report, event => story.apply(event))
  return [h('div.row', title, status, h('code.muted.grow.clip', id), cancel), problem, pending, body]
}
