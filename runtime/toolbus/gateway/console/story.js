// Builds a run's state from its events. Each turn and call is a lane: one row of the timeline,
// with the times at which its phase changed.

export class Story {
  first = null
  result = null
  lanes = []
  approvals = new Map()
  usage = { input_tokens: 0, output_tokens: 0, cache_read_tokens: 0, cost: null }
  turn = null
  lastAt = 0
  #calls = new Map()
  #lastAdded = 0

  get status () {
    return this.result?.status ?? (this.approvals.size ? 'awaiting_approval' : 'running')
  }

  get calls () {
    return [...this.#calls.values()]
  }

  apply (event) {
    const call = this.#calls.get(event.call ?? event.report?.id)
    // A notice has no `seq`. Its time comes from a worker's clock, so it does not set `lastAt`.
    if (event.seq) {
      this.#applyToRun(event)
      this.lastAt = event.at
    } else if (event.type === 'call_usage' && event.number > this.#lastAdded) {
      this.#lastAdded = event.number
      this.#addUsage(event.usage)
    } else if (event.type === 'text_delta' && event.offset === this.turn?.length) {
      this.turn.text += event.text
      this.turn.length += [...event.text].length
    }
    if (call) applyToCall(call, event)
  }

  #applyToRun (event) {
    switch (event.type) {
      case 'run_submitted':
        this.first = event
        break
      case 'turn_started':
        if (this.turn?.number !== event.turn) {
          const marks = [{ phase: 'queued', at: this.lastAt || event.at }]
          this.lanes.push(this.turn = { id: `turn ${event.turn}`, number: event.turn, depth: 0, marks })
        }
        Object.assign(this.turn, { model: event.model, attempts: event.attempt, text: '', length: 0 })
        enter(this.turn, 'model', event.at)
        break
      case 'turn_retrying':
        if (this.turn?.number !== event.turn) break
        Object.assign(this.turn, { text: '', error: event.message })
        enter(this.turn, 'queued', event.at)
        break
      case 'turn_finished':
        if (this.turn) Object.assign(this.turn, { text: event.text, usage: event.usage, status: 'ok', end: event.at })
        this.#addUsage(event.usage)
        break
      case 'call_requested':
        this.#addCall(event)
        break
      case 'approval_requested':
        this.approvals.set(event.call, { ...event, id: event.call, context: this.first?.context ?? {} })
        break
      case 'approval_decided': case 'approval_closed': case 'call_finished':
        this.approvals.delete(event.call ?? event.report.id)
        break
      case 'run_finished':
        this.result = event.result
        this.usage = event.result.usage
        if (this.turn && !this.turn.end) Object.assign(this.turn, { status: this.status, end: event.at })
    }
  }

  #addUsage (usage) {
    for (const [name, amount] of Object.entries(usage)) {
      if (amount != null) this.usage[name] += amount
    }
  }

  #addCall ({ call: id, tool, arguments: values, parent, at }) {
    const depth = (this.#calls.get(parent)?.depth ?? 0) + 1
    const call = { id, tool, arguments: values, depth, status: 'queued', marks: [{ phase: 'queued', at }] }
    const family = this.lanes.findLastIndex(lane => parent && `${lane.id}-`.startsWith(`${parent}-`))
    this.lanes.splice(family < 0 ? this.lanes.length : family + 1, 0, call)
    this.#calls.set(id, call)
    if (this.#calls.has(parent)) enter(this.#calls.get(parent), 'running', at)
  }
}

function enter (lane, phase, at) {
  lane.status = phase === 'model' ? 'running' : phase
  if (lane.marks.at(-1).phase !== phase) lane.marks.push({ phase, at })
}

const PHASES = {
  call_started: 'running',
  call_delegated: 'running',
  call_retrying: 'queued',
  approval_requested: 'awaiting_approval',
  approval_decided: 'queued'
}

function applyToCall (call, event) {
  if (event.type in PHASES) enter(call, PHASES[event.type], event.at)
  if (event.type === 'call_delegated') call.child_run = event.child_run
  if (event.type === 'call_retrying') call.error = event.error
  if (event.type === 'call_progress') call.progress = event.text
  if (event.type !== 'call_finished') return
  // A read reports its start late or never, so the start is worked out from its duration.
  if (event.report.duration != null) {
    const seen = call.marks.at(-1).phase === 'running' ? call.marks.pop().at : Infinity
    enter(call, 'running', Math.max(Math.min(seen, event.at - event.report.duration), call.marks.at(-1).at))
  }
  Object.assign(call, event.report, { end: event.at, progress: null })
}
