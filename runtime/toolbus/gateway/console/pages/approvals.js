import { get, poll } from '../api.js'
import { showApprovals } from '../approval.js'
import { emptyState, h, heading, problemBox } from '../dom.js'

// A card that slid under the pointer could be approved in the place of the one before it.
const SETTLE_MILLISECONDS = 600

export default function approvalsPage (signal) {
  const [problem, list, title] = [problemBox(), h('div.stack'), heading('Approvals')]
  const empty = emptyState('Nothing is waiting', 'A call that needs approval appears here, with all its arguments.')
  const more = h('p.muted', { hidden: true }, 'These are the oldest. More appear as you decide.')
  let ids = []

  poll(signal, 1.5, problem.report, async () => {
    const { items, next } = await get('approvals')
    if (ids.some((id, n) => n < items.length && items[n].id !== id)) {
      list.style.pointerEvents = 'none'
      setTimeout(() => { list.style.pointerEvents = '' }, SETTLE_MILLISECONDS)
    }
    ids = items.map(each => each.id)
    showApprovals(list, items, () => title.focus({ preventScroll: true }))
    empty.hidden = items.length > 0
    more.hidden = !next
  })
  return [title, problem, list, empty, more]
}
