// Serves one read tool straight from Kafka, by docs/protocol.md.

import { Admin, Consumer, Producer, stringDeserializers, stringSerializers } from '@platformatic/kafka'

import * as tool from './shipping.mjs'

const FORMAT_VERSION = 1
const SERVICE = process.env.TOOLBUS_SERVICE ?? 'shipping'
const NAMESPACE = process.env.TOOLBUS_NAMESPACE ?? 'toolbus'
const BUS = process.env.TOOLBUS_BUS ?? 'kafka://127.0.0.1:9092'
const TOPIC = `tool.${tool.definition.name}`

const named = name => `${NAMESPACE}.${name}`
const cluster = { clientId: SERVICE, bootstrapBrokers: BUS.replace('kafka://', '').split(','), retries: 30 }
const producer = new Producer({ ...cluster, serializers: stringSerializers, acks: -1 })
const consumer = new Consumer({ ...cluster, deserializers: stringDeserializers, groupId: named(`executor.${SERVICE}`) })

function send (topic, partition, key, record) {
  const value = JSON.stringify({ v: FORMAT_VERSION, ...record })
  return producer.send({ messages: [{ topic: named(topic), partition, key, value }] })
}

async function createTopic () {
  const admin = new Admin(cluster)
  try {
    const existing = await admin.listTopics()
    if (!existing.includes(named('inbox'))) {
      throw new Error(`Namespace ${NAMESPACE} does not exist. Start an aggregator first.`)
    }
    const described = name => admin.metadata({ topics: [named(name)] })
    if (existing.includes(named(TOPIC))) {
      return (await described(TOPIC)).topics.get(named(TOPIC)).partitionsCount
    }
    const { topics, brokers } = await described('inbox')
    const partitions = topics.get(named('inbox')).partitionsCount
    const configs = [{ name: 'max.message.bytes', value: String(8 * 2 ** 20) }]
    await admin.createTopics({ topics: [named(TOPIC)], partitions, replicas: Math.min(3, brokers.size), configs })
    return partitions
  } finally {
    await admin.close()
  }
}

async function outcomeOf (call) {
  if (call.claim) {
    return { outcome: 'refused', content: 'Not run: this executor cannot wait for approval.' }
  }
  const problem = tool.validate(call.arguments)
  if (problem) {
    return { outcome: 'invalid', content: `Not run: ${problem}` }
  }
  try {
    return { outcome: 'ok', content: JSON.stringify(await tool.run(call.arguments, call.context)) }
  } catch (error) {
    console.error(`Call ${call.id} failed`, error)
    return { outcome: 'crashed', content: String(error) }
  }
}

function parse (value) {
  try {
    return JSON.parse(value) ?? {}
  } catch {
    return {}
  }
}

async function serve ({ key, value, partition, offset }) {
  const call = parse(value)
  if (call.v > FORMAT_VERSION) {
    throw new Error(`A call has format version ${call.v}. Upgrade this executor.`)
  }
  if (typeof call.id !== 'string' || !call.arguments || !Number.isInteger(call.inbox_partition)) {
    const letter = { kind: 'dead_letter', topic: TOPIC, partition, offset: Number(offset), key: key ?? '' }
    const details = { cause: 'it is no call', value_base64: Buffer.from(value ?? '').toString('base64') }
    await send('dead-letters', 0, `${TOPIC}:${partition}:${offset}`, { ...letter, ...details })
  } else if (!(call.expires_at < Date.now() / 1000)) {
    const started = performance.now()
    const outcome = await outcomeOf(call)
    const duration = (performance.now() - started) / 1000
    const result = { kind: 'result', id: call.id, attempt: call.attempt, duration, ...outcome }
    await send('inbox', call.inbox_partition, call.id.slice(0, 20), result)
  }
}

const partitions = await createTopic()
await send('tools', 0, tool.definition.name, {
  kind: 'tool',
  owner: SERVICE,
  definition: tool.definition,
  policy: { effect: 'read', timeout: 10, queue_timeout: 300, retries: 2 },
  route: { topic: TOPIC, partitions }
})
const calls = await consumer.consume({
  topics: [named(TOPIC)],
  mode: 'committed',
  fallbackMode: 'earliest',
  autocommit: false,
  sessionTimeout: 10_000,
  maxWaitTime: 500
})
for (const signal of ['SIGINT', 'SIGTERM']) {
  process.once(signal, () => calls.close())
}
console.error(`Executor ${SERVICE} is ready in namespace ${NAMESPACE}`)

for await (const record of calls) {
  await serve(record)
  // Only now, so that a crash repeats a call and never loses one.
  await Promise.resolve(record.commit()).catch(error => console.error('It will come again:', error.message))
}
await consumer.close(true)
await producer.close()
