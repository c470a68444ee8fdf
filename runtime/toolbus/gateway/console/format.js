export const now = () => Date.now() / 1000

export const count = number => number.toLocaleString('en')

export const percent = share => `${(100 * share).toFixed(1)}%`

export const dollars = cost => cost == null ? null : `$${cost.toFixed(cost < 1 ? 4 : 2)}`

export const tokens = usage => usage.input_tokens + usage.output_tokens

export function duration (seconds) {
  if (seconds == null) return null
  if (seconds < 1) return `${Math.round(Math.max(seconds, 0) * 1000)} ms`
  if (seconds < 60) return `${seconds.toFixed(1)} s`
  if (seconds < 3600) return `${Math.round(seconds / 60)} min`
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`
}

export function clock (at) {
  const time = new Date(at * 1000)
  const isToday = time.toDateString() === new Date().toDateString()
  return time.toLocaleString([], { dateStyle: isToday ? undefined : 'medium', timeStyle: 'medium' })
}

// Characters that are invisible, or that reorder others, could mislead an approver.
const INVISIBLE = /[\p{Cf}\p{Zl}\p{Zp}\u007f-\u009f]/gu

export const json = (value, indent = 2) =>
  JSON.stringify(value, null, indent).replace(INVISIBLE, each => `\\u{${each.codePointAt(0).toString(16)}}`)

export const argumentList = values =>
  Object.entries(values).map(([name, value]) => `${name}=${json(value, 0)}`).join(', ').slice(0, 300)

export const answer = output => typeof output === 'string' ? output : json(output)
