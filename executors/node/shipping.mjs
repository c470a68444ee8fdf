// The tool. Replace this file with your own.

const CENTS = { domestic: [390, 60], europe: [790, 140], world: [1490, 320] }

export const definition = {
  name: 'shipping_rate',
  description: 'Call before quoting a delivery. Returns the price of one parcel, in euros.',
  input_schema: {
    type: 'object',
    properties: {
      zone: { enum: Object.keys(CENTS), type: 'string', description: 'Where it goes.' },
      kilograms: { type: 'number', exclusiveMinimum: 0, maximum: 30, description: 'Its weight.' }
    },
    required: ['zone', 'kilograms']
  }
}

// Nobody else checks the arguments against the schema.
export function validate ({ zone, kilograms }) {
  if (typeof zone !== 'string' || !Object.hasOwn(CENTS, zone)) {
    return `zone must be one of ${Object.keys(CENTS).join(', ')}.`
  }
  if (typeof kilograms !== 'number' || kilograms <= 0 || kilograms > 30) {
    return 'kilograms must be a number above 0, and at most 30.'
  }
}

export function run ({ zone, kilograms }) {
  const [base, perKilogram] = CENTS[zone]
  return { euros: (base + perKilogram * Math.ceil(kilograms)) / 100 }
}
