import { badge, h, runLink, show, showEach } from './dom.js'
import { argumentList, count, dollars, duration, json } from './format.js'
import { scaleOf, spansOf } from './scale.js'

const LABELS = { model: 'Model', queued: 'Queued', running: 'Running', awaiting_approval: 'Waiting for approval' }
const FAILED = ['error', 'timeout', 'unknown', 'failed']

const labelled = (title, text) => text && [h('h2', title), h('pre', text)]

function nameOf (lane) {
  if (!lane.tool) return [h('strong', `Turn ${lane.number}`), h('span.muted', ` ${lane.model}`)]
  return [h('code', lane.tool), h('code.muted', ` ${lane.progress ?? argumentList(lane.arguments)}`)]
}

function factsOf (lane) {
  const { usage } = lane
  return [
    lane.attempts > 1 && `${lane.attempts} attempts`,
    usage && `${count(usage.input_tokens)} tokens in (${count(usage.cache_read_tokens)} cached), ${count(usage.output_tokens)} out`,
    dollars(usage?.cost),
    lane.waited != null && `queued for ${duration(lane.waited)}`,
    lane.result_bytes != null && `${count(lane.result_bytes)} bytes`,
    lane.reason,
    lane.decided_by && `decided by ${lane.decided_by}${lane.decision_reason ? `: ${lane.decision_reason}` : ''}`
  ].filter(Boolean).join(' · ')
}

const detailOf = lane => [
  labelled('Arguments', lane.arguments && json(lane.arguments)),
  labelled('Text', lane.text),
  labelled(lane.summary?.endsWith('…') ? 'Start of the result' : 'Result', lane.summary),
  labelled('Error', lane.error),
  h('p.muted.prose', factsOf(lane)),
  lane.child_run && h('p', runLink(lane.child_run, 'Open the run of this agent'))
].flat()

function laneView (frame) {
  const [name, track, time, state] = [h('span.name.clip'), h('span.track'), h('span.number.muted'), h('span')]
  const detail = h('div.stack.detail')
  const element = h('details', h('summary.lane', name, track, time, state), detail)

  function drawSpan ({ phase, from, to }) {
    const span = h(`span.span.${phase}`, { title: `${LABELS[phase]}: ${duration(to - from)}` })
    span.style.left = `${100 * frame.scale.place(from)}%`
    span.style.width = `${100 * (frame.scale.place(to) - frame.scale.place(from))}%`
    return span
  }

  function update (lane) {
    const spans = spansOf(lane, frame.now)
    element.classList.toggle('turn', !lane.tool)
    element.classList.toggle('failed', FAILED.includes(lane.status))
    name.style.setProperty('--depth', lane.depth)
    show(name, [lane.model, lane.progress], () => nameOf(lane))
    show(track, [spans, frame.scale.seconds], () => spans.map(drawSpan))
    show(time, duration(spans.at(-1).to - spans[0].from), text => text)
    show(state, lane.status, badge)
    element.ontoggle = () => element.open && show(detail, lane, detailOf)
    element.ontoggle()
  }
  return { element, update }
}

export function waterfall () {
  const frame = {}
  const [lanes, axis] = [h('div'), h('span.axis.muted')]
  const legend = Object.entries(LABELS).map(([phase, label]) => h('span.legend.muted', h(`span.span.${phase}`), label))
  const element = h('section.card.flush', h('div.waterfall',
    h('div.row', h('h2.grow', 'Timeline'), legend), h('div.lane', h('span'), axis, h('span'), h('span')), lanes))

  element.draw = (story, now) => {
    const scale = scaleOf(story.lanes, now)
    Object.assign(frame, { scale, now })
    element.hidden = !story.lanes.length
    const middle = scale.isShortened ? 'waits for approval are drawn shortened' : duration(scale.seconds / 2)
    show(axis, ['0', middle, duration(scale.seconds)], ticks => ticks.map(tick => h('span', tick)))
    showEach(lanes, story.lanes, lane => lane.id, () => laneView(frame))
  }
  return element
}
