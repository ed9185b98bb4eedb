# yaml-language-server: $schema=../definition.schema.json
name: quotes
key: [symbol]
time: at
fields:
  symbol: string
  at: timestamp
  price: decimal(12,4)
  size: long
  note: {type: string, nullable: true, default: none given}
